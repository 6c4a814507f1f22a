"""Runs every command and example in the README and the docs, each page from top to bottom."""

import argparse
import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from importlib.util import find_spec
from itertools import groupby

import pytest
from markdown_it import MarkdownIt

from service.cli import main
from service.commands.parser import build_parser
from tests.docs import stand_ins
from tests.service.support import ROOT, server_process, write_files

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

NOT_RUN = {
    "pip install ": "needs a package index",
    "pytest ": "is this suite",
    "docker ": "needs a Docker engine",
    "kubectl ": "needs Kubernetes",
    "inferd serve --device cuda": "needs a GPU",
    "inferd serve --store s3://": "needs a bucket",
    "python -m benchmarks": "takes minutes, and real models",
    "python -m tests.engine.fuzz.campaign ": "takes hours",
}
"""Commands, by how they start. Those with a parser of ours must still get past it."""

NOT_EXAMPLES = {
    "bytes -> load": "a diagram",
    '@op("Unsqueeze"': "quotes the source",
    "inferd serve [[ID=]MODEL": "a synopsis",
    "2027-01-02T12:00": "a line of the log",
    "INFERD_API_KEY=...": "a file of secrets",
    "# serve.yaml": "configures Ray",
    "apiVersion: ": "configures Kubernetes",
    "format.json ": "the store's layout",
    "drafts/ ": "the store's layout",
    "changes/0000000001.json ": "the store's layout",
}
"""Whole blocks, by how they start."""

ADDRESS = re.compile(r"(localhost|127\.0\.0\.1):8000")


def blocks(page):
    """Each block's language, if it states one, and its text."""
    tokens = MarkdownIt().parse(page.read_text(encoding="utf-8"))
    return [(each.info, each.content) for each in tokens if each.type in ("code_block", "fence")]


def is_python(language, text):
    looks_like = re.match(r"(from|import) \w|[\w(), ]+ = ", text)
    return language == "python" or (not language and looks_like)


def commands(text):
    """Each command's words, and what the block shows it printing."""
    text = text.replace("\\\n", " ")
    if text.startswith("$ "):
        lines = [each.partition("\n")[::2] for each in re.split(r"^\$ ", text, flags=re.M)[1:]]
    else:
        lines = [(line, "") for line in text.splitlines()]
    for line, shown in lines:
        for is_joint, words in groupby(shlex.split(line, comments=True), "&&".__eq__):
            if not is_joint:
                yield list(words), shown.strip()


class Reader:
    """Follows one page in a folder of stand-ins, with a real server in place of localhost:8000."""

    def __init__(self, page, folder, capsys):
        self._page, self._folder, self._capsys = page, folder, capsys
        self._names, self._server = dict(stand_ins.NAMES), None
        self.running = ExitStack()

    def follow(self, language, text):
        if text.startswith(tuple(NOT_EXAMPLES)):
            return
        stand_ins.prepare(self._folder, text)
        if language == "json":
            json.loads(text)
        elif is_python(language, text):
            exec(compile(self._aimed(text), self._page.name, "exec"), self._names)
            if "client" in self._names:  # an example need not tidy up after itself
                self.running.callback(self._names["client"].close)
        else:
            for words, shown in commands(text):
                pattern = ".*".join(map(re.escape, shown.split("...")))
                printed = self._run(words).strip()
                assert not shown or re.fullmatch(pattern, printed, re.S), printed

    def _run(self, words):
        match words:
            case _ if " ".join(words).startswith(tuple(NOT_RUN)):
                self._only_parse(words)
            case ["inferd", "serve", *arguments]:
                self._serve([*arguments, "--host=127.0.0.1", "--port=0"])
            case ["inferd", *arguments]:
                if "url" in build_parser().parse_args(arguments):
                    arguments.append(f"--url={self._address()}")
                self._capsys.readouterr()
                assert main(arguments) == 0, self._capsys.readouterr()
                return self._capsys.readouterr().out
            case ["curl", *arguments]:
                return self._curl(arguments)
            case ["uvicorn", *arguments]:
                self._uvicorn(arguments)
            case _:
                pytest.fail(f"{shlex.join(words)} is neither run nor listed in {__file__}")
        return ""

    def _serve(self, arguments):
        self.running.close()
        variables = {"INFERD_WORKERS": "1", "PYTHONPATH": str(ROOT)}
        self._server = self.running.enter_context(
            server_process(
                self._folder / "store", *arguments, variables=variables, cwd=self._folder
            )
        )
        for pushed in stand_ins.PUSHED.get(self._page.name, []):
            assert main(["push", *shlex.split(pushed), f"--url={self._address()}"]) == 0

    def _address(self):
        if self._server is None:
            self._serve([])
        return self._server.base_url.netloc.decode()

    def _aimed(self, text):
        return ADDRESS.sub(lambda match: self._address(), text)

    def _curl(self, arguments):
        if shutil.which("curl") is None:
            pytest.skip("needs curl")
        assert any(map(ADDRESS.search, arguments)), "an example must ask localhost:8000"
        command = ["curl", "--silent", "--fail-with-body", *map(self._aimed, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert result.returncode == 0, (arguments, result.stdout)
        return result.stdout

    def _uvicorn(self, arguments):
        command = [sys.executable, "-m", "uvicorn", *arguments, "--port=0"]
        with subprocess.Popen(command, cwd=ROOT, stderr=subprocess.PIPE, text=True) as process:
            try:
                assert any("Uvicorn running on" in line for line in process.stderr)
            finally:
                process.kill()

    def _only_parse(self, words):
        match words:
            case ["inferd", *arguments]:
                build_parser().parse_args(arguments)
            case ["docker", "run", *arguments] if "serve" in arguments:
                build_parser().parse_args(arguments[arguments.index("serve") :])
            case ["python", "-m", module, *arguments] if module.startswith("benchmarks"):
                assert find_spec(module)
                if arguments:
                    parse_and_stop(module, arguments)


class ParsedError(Exception):
    """Stops a program that has accepted its arguments."""


def parse_and_stop(module, arguments):
    parse = argparse.ArgumentParser.parse_args

    def stop(parser, given=None):
        raise ParsedError(parse(parser, arguments))

    with pytest.MonkeyPatch.context() as patch, pytest.raises(ParsedError):  # noqa: PT012
        patch.setattr(argparse.ArgumentParser, "parse_args", stop)
        patch.delitem(sys.modules, module, raising=False)  # runpy warns of one that is imported
        runpy.run_module(module, run_name="__main__")


@pytest.fixture
def reader_of(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(write_files(tmp_path, stand_ins.FILES))
    for name in os.environ.keys() - {"INFERD_CACHE_DIR"}:
        if name.startswith("INFERD_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("INFERD_STORE", str(tmp_path / "default-store"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    return lambda page: Reader(page, tmp_path, capsys)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_example_runs(page, reader_of):
    if "import tritonclient" in page.read_text():
        pytest.importorskip("tritonclient")  # it is in an extra of its own
    reader = reader_of(page)
    with reader.running:
        for language, text in blocks(page):
            reader.follow(language, text)


def test_a_block_of_a_new_kind_fails(reader_of):
    with pytest.raises(pytest.fail.Exception, match="neither run nor listed"):
        reader_of(PAGES[0]).follow("", "make install\n")


def test_each_exception_is_still_needed():
    texts = [text for page in PAGES for _, text in blocks(page)]
    assert [start for start in NOT_RUN if not any(start in text for text in texts)] == []
    assert [start for start in NOT_EXAMPLES if not any(t.startswith(start) for t in texts)] == []
