"""`inferd ls`."""

import json
from argparse import Namespace

from service.client.calls import Descriptor
from service.commands.remote import connect, split_reference
from service.commands.table import print_facts, print_json, print_signature, print_table, verdict


def run(arguments: Namespace) -> None:
    with connect(arguments) as client:
        if arguments.reference is None:
            (print_json if arguments.json else _print_all)(client.models())
        else:
            model = client.describe(*split_reference(arguments.reference))
            (print_json if arguments.json else _print_one)(model)


def _print_all(models: list[Descriptor]) -> None:
    rows = [
        (
            model["id"],
            model["version"] if model["serving"] else "-",
            len(model["versions"]),
            model["device"] if model["loaded"] else "no",
            "yes" if model["batchable"] else "no",
            _aliases(model),
        )
        for model in models
    ]
    print_table(("ID", "SERVING", "VERSIONS", "LOADED", "BATCHES", "ALIASES"), rows, "<>><<<")


def _print_one(model: Descriptor) -> None:
    print_facts(
        {
            "Model": f"{model['id']}@{model['version']}{' (serving)' * model['serving']}",
            "Versions": ", ".join(map(str, model["versions"])),
            "Aliases": _aliases(model),
            "Digest": model["digest"],
            "Side files": ", ".join(model["files"]),
            "Options": json.dumps(model["options"]) if model["options"] else "",
            "Accepts": ", ".join(model["accepts"]),
            "Loaded": f"on {model['device']}" if model["loaded"] else "no",
            "Batches": verdict(model["batch_obstacle"]),
        }
    )
    print()
    print_signature(model)


def _aliases(model: Descriptor) -> str:
    return ", ".join(f"{name}={version}" for name, version in model["aliases"].items())
