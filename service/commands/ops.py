"""`inferd ops`."""

from argparse import Namespace
from collections import defaultdict

from engine import supported_operators
from service.commands.table import print_json, print_table


def run(arguments: Namespace) -> None:
    versions: defaultdict[tuple[str, str], set[int]] = defaultdict(set)
    for domain, name, since in supported_operators():
        versions[domain or "ai.onnx", name].add(since)
    rows = [(*operator, min(versions[operator])) for operator in sorted(versions)]
    if arguments.json:
        print_json([dict(zip(("domain", "operator", "since"), row, strict=True)) for row in rows])
    else:
        print_table(("DOMAIN", "OPERATOR", "FROM OPSET"), rows, alignment="<<>")
