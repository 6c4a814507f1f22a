"""`inferd rm`."""

from argparse import Namespace

from service.client import Client, ConflictError
from service.commands.remote import connect, split_reference
from service.commands.table import print_json


def run(arguments: Namespace) -> None:
    with connect(arguments) as client:
        # All are looked up first, so that a slip in one deletes none.
        doomed = dict.fromkeys(
            _resolve(client, each, arguments.all) for each in arguments.references
        )
        for model_id, version in doomed:
            client.delete(model_id, version)
            if not arguments.json:
                print(f"Deleted {model_id}{'' if version is None else f'@{version}'}")
    if arguments.json:
        print_json([{"id": model_id, "version": version} for model_id, version in doomed])


def _resolve(client: Client, reference: str, every_version: bool) -> tuple[str, int | None]:
    model_id, version = split_reference(reference)
    model = client.describe(model_id, version)
    if version is None and len(model["versions"]) > 1 and not every_version:
        raise ConflictError(
            f"{model_id} has {len(model['versions'])} versions; "
            f"name one, as {model_id}@{model['versions'][0]}, or give --all"
        )
    return model_id, None if version is None else model["version"]
