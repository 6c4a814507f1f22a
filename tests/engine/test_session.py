import gc
import sys
import tempfile
import weakref

import numpy as np
import pytest

from engine import DeviceError, ModelError, Session, compiler, external_files, resolve_device
from engine.cpu import program
from engine.runtime import arena
from tests.engine.models import session
from tests.engine.weighty import Weighty


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("cache", ["off", "cold", "warm"])
@pytest.mark.parametrize("change", ["overwrite", "truncate"])
def test_changing_the_files_changes_no_session(tmp_path, external, cache, change):
    original, cache_dir = Weighty(), "off" if cache == "off" else tmp_path / "cache"
    path = original.save(tmp_path / "model/model.onnx", external)
    if cache == "warm":
        Session(path, cache_dir=cache_dir)
    made = Session(path, cache_dir=cache_dir)
    if change == "overwrite":
        Weighty(seed=1).save(path, external)
    else:
        for file in path.parent.iterdir():
            file.write_bytes(b"")
    original.check(made)


def test_changing_the_bytes_changes_no_session(tmp_path):
    data = bytearray(Weighty().save(tmp_path / "model.onnx").read_bytes())
    made = Session(data)
    data[:] = bytes(len(data))
    Weighty().check(made)


def test_a_model_loads_with_no_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    Weighty().check(Session(Weighty().save(tmp_path / "model.onnx", external=True)))


@pytest.mark.parametrize("cached", [False, True])
def test_dropping_a_session_frees_its_weights_at_once(tmp_path, monkeypatch, cached):
    blocks = []

    def allocate(size, original=arena.allocate):
        block = original(size)
        blocks.append(weakref.ref(block.base))
        return block

    for module in (program.arena, sys.modules["engine.cache.entry"]):
        monkeypatch.setattr(module, "allocate", allocate)
    sources = []

    def fallbacks(compiled, *others):
        sources[:] = [compiled.source]
        return compiler.fallbacks(compiled, *others)

    monkeypatch.setattr("engine.session.fallbacks", fallbacks)
    made = Session(Weighty().save(tmp_path / "m.onnx"), cache_dir=tmp_path if cached else "off")
    Weighty().check(made)
    blocks.append(weakref.ref(sources.pop().data.obj))
    gc.disable()
    try:
        del made
        assert len(blocks) > 1
        assert [block() for block in blocks] == [None] * len(blocks)
    finally:
        gc.enable()


def test_a_native_model_costs_few_python_calls():
    made = session("(float[N, 4] x) => (float[N, 4] y) { y = Relu(x) }")
    feeds, events = {"x": np.ones((2, 4), np.float32)}, []
    made.run(None, feeds)
    sys.setprofile(lambda frame, event, _: events.append(event))
    made.run(None, feeds)
    sys.setprofile(None)
    assert events.count("call") <= 9


def test_operators_raise_no_floating_point_warning_within_a_loop():
    made = session("""(int64 n, double x) => (double y) {
        y = Loop(n, "", x) <body = body (int64 i, bool c, double a) => (bool c, double b) {
            b = Acosh(a)
        }>
    }""")
    assert np.isnan(made.run(None, {"n": 2, "x": 0.0})[0])


def test_external_files_are_named_as_a_session_takes_them(tmp_path):
    assert external_files(Weighty().save(tmp_path / "inline.onnx")) == {}
    path = Weighty().save(tmp_path / "model.onnx", external=True)
    assert external_files(path) == {"weights": tmp_path / "weights"}
    Weighty().check(Session(path.read_bytes(), files=external_files(path)))
    (tmp_path / "weights").unlink()
    with pytest.raises(ModelError, match="missing external data"):
        external_files(path)


def test_device_names_resolve_without_a_model():
    assert resolve_device("cpu") == "cpu"
    with pytest.raises(DeviceError, match="'abacus'"):
        resolve_device("abacus")
