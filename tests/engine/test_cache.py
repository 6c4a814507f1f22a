import errno
import os
import shutil
import stat
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from engine import CacheSection, InputError, NotCachedError, Session, compiler, forget
from engine.cache import entry, folder, keys
from engine.cache.folder import Folder
from engine.cpu.backend import CpuBackend
from engine.cpu.codegen.target import host
from tests.engine.models import assert_same, model
from tests.engine.weighty import Weighty


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("INFERD_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def path(tmp_path):
    return Weighty().save(tmp_path / "model/model.onnx", external=True)


@pytest.fixture
def compiles(monkeypatch):
    """Grows by one with each compilation."""
    calls, original = [], compiler._compile
    monkeypatch.setattr(compiler, "_compile", lambda *a: calls.append(1) or original(*a))
    return calls


def largest(cache):
    return max(cache.iterdir(), key=lambda file: file.stat().st_size)


def test_a_hit_in_another_process_parses_and_compiles_nothing(cache, path):
    script = """if True:
        import sys, engine, threading
        from tests.engine.models import model
        from tests.engine.weighty import Weighty
        if sys.argv[2] == "2":
            engine.graph.load.parse = engine.cpu.codegen.jit.object_code = None
        session = engine.Session(sys.argv[1], threads=int(sys.argv[2]))
        Weighty().check(session, general=False)
        relu = model("(float x) => (float y) { y = Relu(x) }")
        tiny = engine.Session(relu.SerializeToString(), threads=1)
        assert tiny.run(None, {"x": 2.0}, limits=engine.Limits(60)) == [2]
        assert threading.active_count() == session.threads
    """
    for threads in "12":
        command = [sys.executable, "-c", script, path, threads]
        subprocess.run(command, cwd=Path(__file__).parents[2], check=True)


def test_a_hit_depends_on_contents_alone(cache, path, compiles):
    Session(path)
    moved = shutil.copytree(path.parent, path.parent.with_name("moved"))
    shutil.rmtree(path.parent)
    Weighty().check(Session(moved / path.name))
    Weighty().check(Session((moved / path.name).read_bytes(), files={"weights": moved / "weights"}))
    assert len(compiles) == 1


@pytest.mark.parametrize("external", [False, True])
def test_new_contents_of_the_same_size_and_time_are_a_new_model(
    cache, tmp_path, compiles, external
):
    for seed in (0, 1, 0):
        path = Weighty(seed).save(tmp_path / "model/model.onnx", external)
        for file in path.parent.iterdir():
            os.utime(file, (1, 1))
        Weighty(seed).check(Session(path))
    assert len(compiles) == 2


def test_a_model_overwritten_while_it_compiles_is_stored_as_what_it_was(cache, path, monkeypatch):
    def overwrite_and_rewrite(*arguments, original=compiler.Rewriting):
        Weighty(1).save(path, external=True)
        return original(*arguments)

    monkeypatch.setattr(compiler, "Rewriting", overwrite_and_rewrite)
    Weighty(0).check(Session(path))
    Weighty(1).check(Session(path))


def test_another_processor_or_release_is_a_miss(cache, path, compiles, monkeypatch):
    Session(path)
    compiler.compile_model(path, None, CpuBackend(1, replace(host(), cpu="generic")), None)
    monkeypatch.setattr(keys, "_CODE_VERSION", "next")
    Session(path)
    assert len(compiles) == 3


@pytest.mark.parametrize("damage", ["flip", "cut"])
def test_a_damaged_entry_is_a_miss_and_is_replaced(cache, path, compiles, damage):
    Session(path)
    for misses, share in enumerate([0, 0.001, 0.3, 0.7, 0.9999], 1):
        file = largest(cache)
        data = bytearray(file.read_bytes())
        position = int(share * len(data))
        data[position] ^= 1
        file.write_bytes(data if damage == "flip" else data[:position])
        for _ in range(2):
            Weighty().check(Session(path))
        assert len(compiles) == 1 + misses, share


def test_a_session_outlives_its_entry(cache, path):
    session = Session(path)
    shutil.rmtree(cache)
    Weighty().check(session)


def test_a_forgotten_model_leaves_nothing_in_any_release(cache, path, tmp_path, monkeypatch):
    Session(Weighty(1).save(tmp_path / "other/model.onnx"))
    others = set(cache.iterdir())
    session = Session(path)
    monkeypatch.setattr(keys, "_CODE_VERSION", "next")
    Session(path)
    forget(path)
    assert set(cache.iterdir()) == others
    Weighty().check(session)


def test_a_section_is_kept_apart_and_can_refuse_to_compile(cache, path):
    Session(path)
    others, section = set(cache.iterdir()), CacheSection(cache, "a", may_compile=False)
    with pytest.raises(NotCachedError):
        Session(path, cache_dir=section)
    Session(path, cache_dir=section._replace(may_compile=True))
    Weighty().check(Session(path, cache_dir=section))
    forget(section)
    assert set(cache.iterdir()) == others


@pytest.mark.parametrize("is_writable", [False, True])
def test_large_weights_are_the_pages_of_the_file(cache, is_writable):
    weights = np.full(2**20, 7, np.uint8)
    weights.flags.writeable = is_writable
    Folder(cache, {}).put("key", weights)
    found = Folder(cache, {}).get("key")
    with largest(cache).open("r+b") as file:
        file.seek(2**19)
        file.write(b"\0")
    assert np.count_nonzero(found != 7) == 1


def test_the_number_of_files_is_capped(cache, monkeypatch):
    monkeypatch.setattr(folder, "MAX_FILES", 3)
    for key in "abcde":
        Folder(cache, {}).put(key, 1)
    assert len([*cache.iterdir()]) == 3
    assert Folder(cache, {}).get("e") == 1


def test_the_folder_is_private(cache, path):
    Session(path)
    assert stat.S_IMODE(cache.stat().st_mode) == 0o700
    assert {stat.S_IMODE(file.stat().st_mode) for file in cache.iterdir()} == {0o600}


@pytest.mark.parametrize("bit", [stat.S_IWGRP, stat.S_IWOTH])
@pytest.mark.parametrize("choose", [Path, largest])
def test_what_others_can_write_is_not_read(cache, path, compiles, bit, choose):
    Session(path)
    choose(cache).chmod(0o700 | bit)
    Weighty().check(Session(path))
    assert len(compiles) == 2


def test_an_unusable_folder_fails_no_load(path, caplog):
    Weighty().check(Session(path, cache_dir=path / "under a file"))
    assert "was not cached" in caplog.text


def test_a_user_with_no_home_has_no_cache(path, monkeypatch):
    for name in ("HOME", "XDG_CACHE_HOME", "INFERD_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    monkeypatch.chdir(path.parent)
    Weighty().check(Session(path))
    assert not Path("~").exists()


def test_a_full_disk_fails_no_load_and_leaves_nothing(cache, path, monkeypatch):
    def write(file, *_):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(entry, "write", write)
    Weighty().check(Session(path))
    assert not any(cache.iterdir())


def test_nothing_is_stored_when_off(cache, path):
    Session(path, cache_dir="off")
    assert not cache.exists()
    assert not Path("off").exists()


def test_what_cannot_be_stored_is_not(cache):
    assert not Folder(cache, {}).put("key", threading.Lock())
    assert not any(cache.iterdir())


def test_the_least_recently_used_go_first(cache, monkeypatch):
    monkeypatch.setattr(folder, "MAX_BYTES", 35_000)
    entries, value = Folder(cache, {}), bytes(10_000)
    for age, key in enumerate("abc"):
        entries.put(key, value)
        os.utime(next(cache.glob(f"{key}.*")), (age, age))
    (cache / "notes.txt").write_bytes(bytes(50_000))
    entries.get("a")
    entries.put("d", value)
    assert not entries.put("e", bytes(40_000))
    assert [key for key in "abcde" if entries.get(key)] == ["a", "c", "d"]
    assert (cache / "notes.txt").exists()


def test_an_entry_under_another_name_is_a_miss(cache):
    Folder(cache, {}).put("a", 1)
    largest(cache).rename(largest(cache).with_stem("b"))
    assert Folder(cache, {}).get("b") is None


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, ml_dtypes.int4, bool, object])
def test_arrays_come_back_as_they_were(cache, dtype):
    array = np.arange(24).reshape(2, 3, 4).astype(dtype)
    arrays = [array, array.T, array[:, ::2], array[:0], array[0, 0, 1, ...]]
    Folder(cache, {}).put("key", (arrays, array.dtype))
    found, found_dtype = Folder(cache, {}).get("key")
    assert_same(found, arrays)
    assert found_dtype is array.dtype


def test_a_stored_plan_has_its_bodies_patterns_and_errors(cache, compiles):
    graph = """(string[N] text, float[K] x, int64[M] i, bool c) => (bool[N] match, float[M] y) {
        match = RegexFullMatch <pattern = "a+"> (text)
        y = If(c) <
            then_branch = picked () => (float[M] a) { a = Gather(x, i) },
            else_branch = negated () => (float[K] b) { b = Neg(x) }
        >
    }"""
    data = model(graph).SerializeToString()
    Session(data)
    session, feeds = Session(data), {"text": ["aa", "b"], "x": [1.0, 2.0], "i": [1], "c": True}
    assert len(compiles) == 1
    assert_same(session.run(None, feeds), [np.array([True, False]), np.float32([2])])
    with pytest.raises(InputError, match=r"Gather.*7"):
        session.run(None, feeds | {"i": [7]})
