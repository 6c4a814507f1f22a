"""schemathesis makes requests from the OpenAPI schema, and sends them to a real server.

pytest -s tests/service/safety/test_schema.py --examples 200
"""

import re
import subprocess
import sys

import pytest

pytest.importorskip("schemathesis")

# Without these, nearly every request would stop at a 404.
CONFIG = """
[dictionaries]
models = {values = ["echo", "matrix", "sequence", "colours", "words"]}
versions = {values = ["1"]}

[parameters]
"path.id" = {dictionary = "models", probability = 0.8}
"path.name" = {dictionary = "models", probability = 0.8}
"path.version" = {dictionary = "versions", probability = 0.8}

# The schema lets a request give itself a timeout that nothing can meet.
[checks.not_a_server_error]
expected-statuses = ["2xx", "3xx", "4xx", 504]
"""
CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_schema_conformance",
]


def test_every_reference_in_the_schema_resolves(own_target):
    reply = own_target.get("/openapi.json")
    defined = {f"#/components/schemas/{name}" for name in reply.json()["components"]["schemas"]}
    assert {*re.findall(r'"\$ref": ?"(.*?)"', reply.text)} <= defined


@pytest.mark.parametrize("deletes", ["--exclude-method", "--include-method"])
def test_replies_keep_to_the_schema_and_none_is_a_500(own_target, tmp_path, request, deletes):
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    examples = request.config.getoption("--examples")
    command = [
        sys.executable,
        "-m",
        "schemathesis.cli",
        "run",
        f"{own_target.base_url}/openapi.json",
    ]
    command += [f"{deletes}=DELETE", f"--checks={','.join(CHECKS)}", f"--max-examples={examples}"]
    command += ["--seed=0", "--request-timeout=120", "--suppress-health-check=all", "--no-color"]
    command += ["--phases=fuzzing" if examples < 10 else "--phases=coverage,fuzzing"]
    assert subprocess.run(command, cwd=tmp_path, check=False).returncode == 0
