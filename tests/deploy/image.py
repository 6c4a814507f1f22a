"""Follows the Dockerfile with no Docker engine: each stage is a folder that bubblewrap enters.

The base image is stood in for by this machine's /usr, with a given Python at /usr/local.
"""

import json
import os
import shlex
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from string import Template

from tests.service.support import ROOT

_FROM_THE_HOST = ["/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/ld.so.cache"]
_FROM_THE_HOST += ["/etc/ssl", "/etc/hosts", "/etc/resolv.conf", "/etc/pip.conf", "/etc/login.defs"]


@dataclass
class Image:
    root: Path
    python: Path
    variables: dict[str, str] = field(
        default_factory=lambda: {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
    )
    config: dict[str, str] = field(default_factory=dict)
    """The last argument of each instruction that only describes, such as USER."""

    def command(self, arguments=None):
        """What a container runs, given the arguments that replace CMD."""
        return json.loads(self.config["ENTRYPOINT"]) + (arguments or json.loads(self.config["CMD"]))

    def enter(self, variables, *options, writable=False):
        """The start of a command line that goes on inside the image, as root."""
        command = ["bwrap", "--die-with-parent", "--unshare-pid", "--cap-add", "ALL", "--clearenv"]
        command += ["--bind", self.root, "/", "--proc", "/proc", "--dev", "/dev"]
        command += ["--perms", "1777", "--tmpfs", "/dev/shm"]
        for path in _FROM_THE_HOST:
            command += ["--ro-bind-try", path, path]
        command += ["--ro-bind", self.python, "/usr/local", "--chdir", "/", *options]
        for name, value in (self.variables | variables).items():
            command += ["--setenv", name, value]
        return command if writable else [*command, "--remount-ro", "/"]


def build(target, scratch, python):
    """Builds only the stages that `target` needs, from the files of the last commit."""
    from dockerfile_parse import DockerfileParser

    context = scratch / "context"
    subprocess.run(["git", "clone", "--quiet", ROOT, context], check=True)
    stages = {}
    for line in DockerfileParser(str(context / "Dockerfile")).structure:
        if line["instruction"] == "FROM":
            base, _, name = line["value"].split()
            stages[name] = base, (steps := [])
        elif line["instruction"] != "COMMENT":
            steps.append((line["instruction"], line["value"]))

    def build_stage(name):
        base, steps = stages[name]
        image = build_stage(base) if base in stages else _base(base, scratch / name, python)
        for instruction, value in steps:
            if instruction == "RUN":
                _run(image, value)
            elif instruction == "COPY":
                *sources, destination = value.split()
                origin = context
                if sources[0].startswith("--from="):
                    origin = build_stage(sources.pop(0).removeprefix("--from=")).root
                _copy([origin / each.lstrip("/") for each in sources], image.root / destination[1:])
            elif instruction == "ENV":
                pairs = shlex.split(Template(value).substitute(image.variables))
                image.variables |= dict(pair.split("=", 1) for pair in pairs)
            else:
                assert instruction in (
                    "USER",
                    "VOLUME",
                    "EXPOSE",
                    "HEALTHCHECK",
                    "ENTRYPOINT",
                    "CMD",
                )
                image.config[instruction] = value
        return image

    return build_stage(target)


def _base(name, root, python):
    version = name.removeprefix("python:").removesuffix("-slim")
    assert (python / f"bin/python{version}").exists(), f"{python} is not the Python of {name}"
    for folder in ("etc", "home", "mnt", "tmp"):
        (root / folder).mkdir(parents=True)
    (root / "tmp").chmod(0o1777)
    (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n")
    (root / "etc/group").write_text("root:x:0:\n")
    return Image(root, python)


def _run(image, script):
    assert "USER" not in image.config
    variables = {k: v for k, v in os.environ.items() if k.lower().startswith(("pip_", "http"))}
    variables["PIP_ONLY_BINARY"] = ":all:"  # the real base has no compiler
    subprocess.run([*image.enter(variables, writable=True), "sh", "-c", script], check=True)


def _copy(sources, destination):
    destination.mkdir(parents=True, exist_ok=True)
    for source in sources:
        if source.is_dir():
            shutil.copytree(source, destination, symlinks=True, dirs_exist_ok=True)
        else:
            shutil.copy(source, destination)
