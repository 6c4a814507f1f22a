"""A real S3 server on loopback: SeaweedFS, whose `weed` must be on the PATH."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

from tests.service.support import wait_for

BUCKET = "models"


class S3:
    def __init__(self, port):
        self.port = port
        # With all of these given, the client reads no file of the user's and asks no other host.
        self.variables = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{port}",
            "AWS_ACCESS_KEY_ID": "tests",
            "AWS_SECRET_ACCESS_KEY": "not-a-secret",
            "AWS_SESSION_TOKEN": "",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": "127.0.0.1",
        }

    def new_url(self):
        """For `--store`: a prefix that no other test uses."""
        return f"s3://{BUCKET}/{secrets.token_hex(4)}"


@contextmanager
def seaweedfs():
    """Yields an `S3` with one empty bucket, or skips the test."""
    boto3 = pytest.importorskip("boto3")
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS")
    parts = ["master", "volume", "filer", "s3"]
    flags = [f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
    ports = dict(zip(flags, _free_ports(len(flags)), strict=True))
    s3 = S3(ports["s3.port"])
    keys = {"accessKey": "tests", "secretKey": s3.variables["AWS_SECRET_ACCESS_KEY"]}
    identity = {
        "name": "tests",
        "credentials": [keys],
        "actions": ["Admin", "Read", "Write", "List"],
    }

    # Not pytest's folder, whose path may be too long for a Unix socket.
    with tempfile.TemporaryDirectory() as folder, tempfile.NamedTemporaryFile("w") as config:
        json.dump({"identities": [identity]}, config)
        config.flush()
        command = [
            *("weed", f"-logdir={folder}", "server", "-s3", f"-s3.config={config.name}"),
            *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"),
            *("-master.peers=none", "-master.volumeSizeLimitMB=64", "-volume.max=100"),
            *("-s3.port.iceberg=0", f"-dir={folder}"),
            *(f"-{part}.localSocket={folder}/{part}.sock" for part in ("filer", "s3")),
            *(f"-{flag}={port}" for flag, port in ports.items()),
        ]
        with subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as process:

            def is_listening():
                assert process.poll() is None, f"this failed: {' '.join(command)}"
                with suppress(OSError), socket.create_connection(("127.0.0.1", s3.port)):
                    return True

            try:
                wait_for(is_listening)
                with pytest.MonkeyPatch.context() as patch:
                    for name, value in s3.variables.items():
                        patch.setenv(name, value)
                    s3.client = boto3.Session().client("s3")
                s3.client.create_bucket(Bucket=BUCKET)
                s3.client.put_object(Bucket=BUCKET, Key="first", Body=bytes(1 << 16))
                yield s3
            finally:
                process.kill()
                for part in parts:  # no flag moves these
                    name = f"seaweedfs-{part}-grpc-{ports[f'{part}.port.grpc']}.sock"
                    Path("/tmp", name).unlink(missing_ok=True)


def _free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in sockets]
