"""What a GPU session promises besides right answers."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

from engine import (
    DeviceError,
    DeviceLostError,
    InputError,
    Session,
    device_fault,
    device_memory,
    devices,
    resolve_device,
)
from engine.cuda.lane import LANE
from tests.engine.cpu.networks import IMAGES, TEXT, image_feeds, normal, text_feeds
from tests.engine.cuda.sessions import NETWORKS, OUTER, on, outer_feeds, uploaded
from tests.engine.models import assert_same, model


def test_names(gpu):
    assert resolve_device("cuda") == on("cuda:0", TEXT).device == "cuda:0"
    assert device_memory("cuda") > 2**30
    with pytest.raises(DeviceError, match=r"cuda:99 cannot be used: the machine has \d"):
        resolve_device("cuda:99")
    with pytest.raises(DeviceError, match="must be 'auto', 'cpu', 'cuda' or 'cuda:N', not 'gpu'"):
        resolve_device("gpu")


def test_cupy_is_imported_only_when_asked_for():
    script = """
import sys
from engine import DeviceError, Session
from tests.engine.cpu.networks import TEXT
Session(TEXT.SerializeToString(), "cpu")
assert not {"cupy", "nvmath"} & sys.modules.keys()
sys.modules["cupy"] = None
assert Session(TEXT.SerializeToString()).device == "cpu"
try:
    Session(TEXT.SerializeToString(), "cuda")
except DeviceError as error:
    print(error)
"""
    said = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "a GPU needs the extra inferd[cuda13]" in said.stdout, said.stderr


@pytest.mark.parametrize(
    ("width", "last", "device"),
    [
        (1024, "Relu(p)", "cuda:0"),
        (64, "Relu(p)", "cpu"),
        (1024, "RNN<hidden_size=2>(p, a, b)", "cpu"),
    ],
)
def test_auto_takes_the_gpu_for_large_dense_models(gpu, monkeypatch, width, last, device):
    monkeypatch.setattr(devices, "_first_usable_gpu", lambda: gpu)
    weights = {"w": normal(width, width), "a": normal(1, 2, width), "b": normal(1, 2, 2)}
    graph = f"(float[T, N, {width}] x) => (y) {{ p = MatMul(x, w)  y = {last} }}"
    assert on("auto", model(graph, weights=weights)).device == device


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize(("memory", "device"), [(2**22, "cpu"), (2**30, "cuda:0")])
def test_auto_takes_the_gpu_if_the_files_fit(gpu, monkeypatch, tmp_path, external, memory, device):
    monkeypatch.setattr(devices, "_first_usable_gpu", lambda: gpu)
    monkeypatch.setattr(gpu, "memory", memory)
    graph = "(float[N, 1024] x) => (y) { y = MatMul(x, w) }"
    proto, path = model(graph, weights={"w": normal(1024, 1024)}), tmp_path / "model.onnx"
    onnx.save(proto, path, save_as_external_data=external, location="weights")
    assert Session(path).device == device


@pytest.mark.parametrize(("proto", "feeds"), NETWORKS)
def test_cupy_in_gives_cupy_out(gpu, proto, feeds):
    session, expected = on("cuda", proto), on("cpu", proto).run(None, feeds)
    runs = [session.run(None, uploaded(gpu, feeds)) for _ in range(3)]
    assert len({x.data.ptr for results in runs for x in results}) == 3 * len(expected)
    for results in runs:
        assert_same([x.get() for x in results], expected, atol=1e-4)


def test_a_repeated_shape_replays_with_new_values(gpu):
    session, reference = on("cuda", TEXT), on("cpu", TEXT)
    for seed, length in enumerate([5, 5, 5, 300, 5, 300, 300, 5]):  # the workspace grows once
        feeds = {"ids": np.random.default_rng(seed).integers(0, 50, (2, length))}
        assert_same(session.run(None, feeds), reference.run(None, feeds), atol=1e-4)


def test_a_replay_is_few_launches(driver):
    session, feeds = on("cuda", IMAGES), image_feeds(1, 8, 8)
    session.run(None, feeds)
    assert driver.launches["graph"] == 0
    first = driver.launches.total()
    driver.launches.clear()
    session.run(None, feeds)
    assert driver.launches["graph"]
    assert driver.launches.total() < first / 2


def test_a_spoilt_capture_fails_no_run(driver, monkeypatch):
    monkeypatch.setattr(driver, "spoils_captures", True)
    session, feeds = on("cuda", IMAGES), image_feeds(1, 8, 8)
    assert_same(session.run(None, feeds), session.run(None, feeds))
    assert driver.launches["graph"] == 0


def test_a_wait_for_the_whole_device_during_a_capture(gpu, pytestconfig):
    if not pytestconfig.getoption("gpu"):
        pytest.skip("it asks what CUDA does")

    def wait():
        with suppress(gpu.cupy.cuda.runtime.CUDARuntimeError):
            gpu.cupy.cuda.runtime.deviceSynchronize()

    with ThreadPoolExecutor(1) as thread:
        assert gpu.run(lambda: LANE.get().capture(lambda: thread.submit(wait).result())) is None
    session, feeds = on("cuda", IMAGES), image_feeds(1, 8, 8)
    assert_same(session.run(None, feeds), session.run(None, feeds))


def test_releasing_memory_keeps_the_lanes(gpu):
    lane, workspace = gpu.run(lambda: (LANE.get(), LANE.get().workspace(0)))
    gpu.release()
    same_lane, new_workspace = gpu.run(lambda: (LANE.get(), LANE.get().workspace(0)))
    assert same_lane is lane
    assert new_workspace is not workspace


def test_a_product_that_cublas_has_no_kernel_for(driver, monkeypatch):
    from tests.engine.cuda.cublas import Cublas

    monkeypatch.setattr(Cublas, "matmul_algo_get_heuristic", lambda *_: None)
    graph = model("(float[N, 13] x) => (y) { y = MatMul(x, w) }", weights={"w": normal(13, 11)})
    feeds = {"x": normal(17, 13)}
    assert_same(on("cuda", graph).run(None, feeds), on("cpu", graph).run(None, feeds), atol=1e-5)
    assert driver.launches["cuBLAS"] == 0


def test_an_input_on_another_gpu_is_refused(driver, gpu, monkeypatch):
    session, feeds = on("cuda", OUTER), uploaded(gpu, outer_feeds(2))
    monkeypatch.setattr(gpu.cupy.ndarray, "device", SimpleNamespace(id=1))
    with pytest.raises(InputError, match="an input is on cuda:1, and the model on cuda:0"):
        session.run(None, feeds)


def test_strided_and_misaligned_inputs_are_read_and_left_alone(gpu):
    session = on("cuda", model("(float[N, 8] x) => (y, z) { y = Neg(x)  z = Identity(x) }"))
    x = normal(33)
    whole = gpu.cupy.asarray(x)
    for cut in (lambda a: a[1:].reshape(4, 8), lambda a: a[:32].reshape(8, 4).T):
        y, z = session.run(None, {"x": cut(whole)})
        assert_same([y.get(), z.get()], [-cut(x), cut(x)])
        z[...] = 0
    assert_same(whole.get(), x)


def test_device_arrays_are_checked(gpu):
    feeds = uploaded(gpu, text_feeds(1, 3))
    with pytest.raises(InputError, match="'ids' must be an array in main memory"):
        on("cpu", TEXT).run(None, feeds)
    with pytest.raises(InputError, match="'ids' must have dtype int64, not int32"):
        on("cuda", TEXT).run(None, {"ids": feeds["ids"].astype(np.int32)})


@pytest.mark.parametrize("upload", [False, True])
def test_many_requests(gpu, upload):
    requests = [text_feeds(1, 4), text_feeds(2, 4)]
    given = [(None, uploaded(gpu, x) if upload else x) for x in requests]
    answers = on("cuda", TEXT).run_many(given)
    answers = [[x.get() for x in each] for each in answers] if upload else answers
    assert_same(answers, [on("cpu", TEXT).run(None, x) for x in requests], atol=1e-4)


def test_concurrent_runs_have_streams_of_their_own(gpu):
    together = threading.Barrier(3, timeout=60)

    def stream_meanwhile():
        together.wait()
        assert LANE.get().stream.ptr == gpu.cupy.cuda.get_current_stream().ptr
        return LANE.get().stream.ptr

    with ThreadPoolExecutor(3) as threads:
        assert len({*threads.map(gpu.run, [stream_meanwhile] * 3)}) == 3


def test_concurrent_runs_keep_their_answers_apart(gpu, pytestconfig):
    session, reference = on("cuda", TEXT), on("cpu", TEXT)
    rng, count = np.random.default_rng(0), 2000 if pytestconfig.getoption("gpu") else 24
    requests = [{"ids": rng.integers(0, 50, (2, 3 + i % 5))} for i in range(count)]
    with ThreadPoolExecutor(6) as threads:
        answers = [*threads.map(lambda feeds: session.run(None, feeds), requests)]
    assert_same(answers, [reference.run(None, feeds) for feeds in requests], atol=1e-4)


@pytest.mark.parametrize("index", [50, -51, 2**40])
def test_a_bad_index_fails_only_its_own_run(gpu, index):
    session, good = on("cuda", TEXT), text_feeds(1, 2)
    for _ in range(3):
        with pytest.raises(InputError, match=rf"\(Gather-\d+\): .*{index}"):
            session.run(None, {"ids": np.array([[0, index]])})
        assert_same(session.run(None, good), on("cpu", TEXT).run(None, good), atol=1e-4)


def test_sizes_past_32_bits_take_the_general_path(gpu):
    graph = model("""(float[N] x) => (y) <int64 big = {4294967296}, int64 one = {1}> {
        n = Size(x)  start = Mul(n, big)  end = Add(start, n)  y = Range(start, end, one) }""")
    assert on("cuda", graph).run(None, {"x": normal(2)})[0].tolist() == [2**33, 2**33 + 1]


def test_a_fatal_error_says_that_the_device_is_lost(break_device):
    session, said = on("cuda", OUTER), "cuda:0 has failed: cudaErrorIllegalAddress"
    break_device("cudaErrorIllegalAddress")
    for _ in range(2):
        with pytest.raises(DeviceLostError, match=said):
            session.run(None, outer_feeds(2))
    assert (device_fault("cuda"), device_fault("cpu")) == (said, None)


def test_kernels_compile_for_the_oldest_and_newest_gpus(driver, gpu, monkeypatch):
    from tests.engine.cuda import standin

    plain = standin.compile_with_nvrtc
    for architecture in ("sm_75", "sm_80", "sm_120"):
        gpu.compile.cache_clear()
        monkeypatch.setattr(gpu, "has_tensor_cores", architecture != "sm_75")
        monkeypatch.setattr(standin, "compile_with_nvrtc", lambda x, a=architecture: plain(x, a))
        proto, feeds = NETWORKS[1]
        assert_same(
            on("cuda", proto).run(None, feeds), on("cpu", proto).run(None, feeds), atol=1e-4
        )
