"""What a GPU session holds, and what happens when the device is full."""

import gc
from types import SimpleNamespace

import numpy as np
import pytest

from engine import (
    DeviceMemoryError,
    LimitError,
    Limits,
    device_fault,
)
from engine.cuda import pinned
from engine.cuda.blas import SCRATCH_BYTES
from engine.cuda.lane import LANE
from tests.engine.cpu.networks import normal
from tests.engine.cuda.sessions import OUTER, on, outer_feeds
from tests.engine.models import model


def test_memory_counts_the_weights(gpu):
    graph = model(
        "(float[N, 1024] x) => (y) { y = MatMul(x, w) }", weights={"w": normal(1024, 1024)}
    )
    on_gpu, on_cpu = on("cuda", graph), on("cpu", graph)
    assert (on_gpu.gpu_memory, on_cpu.gpu_memory) == (2**22, 0)
    assert on_gpu.memory < 2**20 < on_cpu.memory


def test_memory_leaves_out_the_workspaces_of_other_models(gpu):
    other = on("cuda", OUTER)
    other.run(None, outer_feeds(2))
    session = on("cuda", OUTER)
    assert session.gpu_memory == 0
    assert session.memory < 2**20


def test_programs_share_a_weight(gpu):
    layers = "".join(f"p{i} = MatMul(x{i}, w)  x{i + 1} = CumSum(p{i}, one)  " for i in range(4))
    weights = {"w": normal(512, 512), "one": np.int64(1)}
    graph = model(f"(float[N, 512] x0) => (x4) {{ {layers} }}", weights=weights)
    assert on("cuda", graph).gpu_memory == 2**20


def test_merged_products_go_on_sharing_their_weights(gpu):
    layers = "".join(
        f"a{i} = MatMul(x{i}, u)  b{i} = MatMul(x{i}, v)  x{i + 1} = Mul(a{i}, b{i})  "
        for i in range(4)
    )
    weights = {"u": normal(512, 512), "v": normal(512, 512) + 1}
    graph = model(f"(float[N, 512] x0) => (x4) {{ {layers} }}", weights=weights)
    assert on("cuda", graph).gpu_memory == 2**21


@pytest.fixture
def pool(driver, gpu, monkeypatch):
    """The sizes asked of the pinned pool, with None where it was emptied. Its cap is 3 MiB."""
    events, allocate = [], gpu.cupy.cuda.alloc_pinned_memory
    emptying = SimpleNamespace(free_all_blocks=lambda: events.append(None))
    gc.collect()
    monkeypatch.setattr(pinned, "_MOST", 3 * 2**20)
    monkeypatch.setattr(gpu.xp, "_pinned", pinned.PinnedResults(gpu.cupy))
    monkeypatch.setattr(gpu.cupy, "get_default_pinned_memory_pool", lambda: emptying)
    monkeypatch.setattr(
        gpu.cupy.cuda, "alloc_pinned_memory", lambda size: events.append(size) or allocate(size)
    )
    return events


def test_large_results_stay_the_callers(gpu):
    session, ones = on("cuda", OUTER), outer_feeds(512)
    kept = [session.run(None, ones | {"a": ones["a"] * i})[0][::2] for i in range(5)]
    assert [np.unique(y).tolist() for y in kept] == [[1], [2], [3], [4], [5]]


def test_pinned_memory_keeps_to_its_cap_as_the_pool_counts(pool):
    session = on("cuda", OUTER)
    kept = [session.run(None, outer_feeds(400))[0][::2] for _ in range(5)]  # 0.61 MiB each
    assert pool == [2**20] * 3
    del kept
    for length in (400, 600, 600):
        session.run(None, outer_feeds(length))
    assert pool[3:] == [2**20, None, 2**21, 2**21]


def test_results_do_without_pinned_memory(driver, gpu, monkeypatch):
    def refuse(size):
        raise gpu.cupy.cuda.runtime.CUDARuntimeError("cudaErrorMemoryAllocation")

    session = on("cuda", OUTER)
    monkeypatch.setattr(gpu.cupy.cuda, "alloc_pinned_memory", refuse)
    assert (session.run(None, outer_feeds(512))[0] == 2).all()


def test_a_run_is_held_to_its_memory_limit(gpu):
    with pytest.raises(LimitError, match="memory limit"):
        on("cuda", OUTER).run(None, outer_feeds(1000), limits=Limits(memory=2**20))


def test_a_full_device_is_an_error_that_passes(leave_free):
    session = on("cuda", OUTER)
    leave_free(SCRATCH_BYTES + 2**16)
    with pytest.raises(DeviceMemoryError, match="the memory of cuda:0 is full"):
        session.run(None, outer_feeds(1000))
    assert (session.run(None, outer_feeds(100))[0] == 2).all()


def test_so_is_one_that_an_operator_function_meets(driver, gpu, leave_free, monkeypatch):
    session = on("cuda", model("(float[N] x) => (y) { y = CumSum(x, axis) }", weights={"axis": 0}))
    leave_free(0)
    monkeypatch.setattr(gpu.xp, "cumsum", lambda x, *_, **__: gpu.cupy.empty(x.shape, x.dtype))
    with pytest.raises(DeviceMemoryError):
        session.run(None, {"x": normal(9)})


def test_the_workspace_of_a_past_run_makes_way(gpu, leave_free):
    session = on("cuda", OUTER)
    leave_free(SCRATCH_BYTES + 5 * 2**20)
    gpu.run(lambda: LANE.get().workspace(4 * 2**20))
    assert (session.run(None, outer_feeds(1000))[0] == 2).all()


def test_a_device_too_full_for_a_stream_is_not_lost(break_device):
    session = on("cuda", OUTER)
    break_device("cudaErrorMemoryAllocation: out of memory")
    with pytest.raises(DeviceMemoryError):
        session.run(None, outer_feeds(2))
    assert device_fault("cuda") is None
