"""`inferd push`."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from service.commands.inputs import read_json
from service.commands.parser import UsageError
from service.commands.remote import connect
from service.commands.table import print_json, print_signature, printable
from service.hub import is_reference, locate
from service.names import check_alias, is_id


def run(arguments: Namespace) -> None:
    model_id, named, location = arguments.model.partition("=")
    if not named or is_reference(arguments.model) or Path(arguments.model).exists():
        model_id, location = None, arguments.model
    aliases = list(map(check_alias, arguments.alias))
    options = _options(arguments)
    found = locate(location)
    if model_id is None and not is_id(model_id := found.name):
        raise UsageError(f"{found.name!r} cannot be a model's id; give one, as ID={location}")
    brought = found.external_data if arguments.no_side_files else found.files
    files = brought | {path.name: path for path in arguments.file}
    size = sum(path.stat().st_size for path in (found.model, *files.values()))

    # The bar shows only on a terminal, and stays while the server compiles.
    bar = tqdm(desc=model_id, total=size, unit="B", unit_scale=True, leave=False, disable=None)
    with connect(arguments) as client, bar:
        model = client.upload(
            model_id,
            found.model,
            files=files,
            options=options,
            promote=not arguments.no_promote,
            progress=bar.update,
        )
        for alias in aliases:
            model |= client.set_alias(model_id, alias, model["version"])

    if arguments.json:
        print_json(model)
        return
    news = "is ready" if model["created"] else "already holds this content"
    traffic = "serves it" if model["serving"] else "does not serve it"
    print(f"{model_id}@{model['version']} {news}, and the bare id {traffic}.")
    if files:
        print(f"With it: {printable(', '.join(files))}")
    print()
    print_signature(model)
    print(f"\nA request may carry: {', '.join(model['accepts'])}")


def _options(arguments: Namespace) -> dict[str, Any]:
    options = {} if arguments.options is None else read_json(arguments.options)
    if not isinstance(options, dict):
        raise UsageError("--options must be a JSON object")
    if arguments.pooling:
        if not isinstance(output := options.get("output") or {}, dict):
            raise UsageError("'output' in --options must be a JSON object")
        options["output"] = output | {"pooling": arguments.pooling}
    return options
