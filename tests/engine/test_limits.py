"""Tiny models that ask for too much. A limit that failed would hang these tests, not slow them."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from engine import (
    BudgetError,
    CancelledError,
    DeadlineError,
    EngineError,
    LimitError,
    Limits,
    MemoryBudget,
    ModelError,
    Session,
    compiler,
    machine_memory,
)
from tests.engine.models import assert_same, model, session

MEGABYTE = 2**20
BODY = "body = b (int64 i, bool go, {0} a) => (bool more, {0} z{1}) {{ more = Identity(go) {2} }}"
WEIGHTS = {
    "two": np.array([2]),
    "zero": np.array([0]),
    "one": np.array([1]),
    "row": np.array([1, -1]),
    "column": np.array([-1, 1]),
    "values": np.float32([0, 1]),
}


def taking(nodes, x=1.0):
    """A session for nodes that read `x` and the count `n`, and give `y`, and what makes feeds."""
    x = np.array([x], object if isinstance(x, str) else np.float32)
    element = "string" if x.dtype.hasobject else "float"
    graph = f"({element}[1] x, int64[1] n) => (y) {{ {nodes} }}"
    made = Session(model(graph, weights=WEIGHTS).SerializeToString(), threads=2)
    return made, lambda n: {"x": x, "n": np.array([n])}


LONG = "v = Expand(x, n) r = Reshape(v, row) c = Reshape(v, column)"
SQUARE = "s = Concat <axis = 0> (n, n) m = Expand(x, s)"
FOREVER = "t = Constant <value = bool {1}> () "

GREEDY = {
    "constant": ("y = ConstantOfShape(n)", 10**12),
    "expand": ("y = Expand(x, n)", 10**12),
    "expand and sum": ("v = Expand(x, n) y = ReduceSum(v)", 10**12),
    "fixed size": ("s = Constant <value_ints = [1000000, 1000000]> () y = Expand(x, s)", 1),
    "fixed size, searched": (
        "s = Constant <value_ints = [1000000000000]> () v = Expand(x, s) y = ArgMax(v)",
        1,
    ),
    "no input": ("s = Constant <value_ints = [1000000000000]> () y = ConstantOfShape(s)", 1),
    "empty rows": ("s = Concat <axis = 0> (n, zero) y = Expand(x, s)", 10**12),
    "empty rows, folded": (
        "s = Constant <value_ints = [1000000000000, 0]> () v = ConstantOfShape(s) y = Add(v, x)",
        1,
    ),
    "exabytes": ("y = ConstantOfShape(n)", 2 * 10**18),
    "tile": ("y = Tile(x, n)", 10**12),
    "range": ("a = Squeeze(zero) b = Squeeze(n) c = Squeeze(one) y = Range(a, b, c)", 10**12),
    "pad": ("p = Concat <axis = 0> (n, n) y = Pad(x, p)", 10**12),
    "resize": ('y = Resize(x, "", "", n)', 10**12),
    "one hot": ("y = OneHot(zero, n, values)", 10**12),
    "broadcast": (f"{LONG} y = Add(r, c)", 10**6),
    "product": (f"{LONG} y = MatMul(c, r)", 10**6),
    "einsum": (f'{LONG} y = Einsum <equation = "i,j->ij"> (v, v)', 10**6),
    "gather": (f"{LONG} i = Expand(zero, n) y = Gather(r, i)", 10**6),
}
CREEPING = {
    "loop outputs": (
        FOREVER + 'w, y = Loop("", t, x) <'
        f"{BODY.format('float[]', ', float[] o', 'z = Identity(a) o = Identity(a)')}>",
        1.0,
    ),
    "doubling tensor": (
        FOREVER + f'y = Loop("", t, x) <{BODY.format("float[]", "", "z = Tile(a, two)")}>',
        1.0,
    ),
    "doubling text": (
        FOREVER + f'y = Loop("", t, x) <{BODY.format("string[]", "", "z = StringConcat(a, a)")}>',
        "ab",
    ),
    "one text many times": ("y = Expand(x, n)", "a" * 10_000),
    "joined texts": (f"{LONG} y = StringConcat(r, c)", "a"),
    "printed numbers": ("v = Expand(x, n) y = Cast <to = 8> (v)", 1.0),
    "many parts": ("v = Expand(x, n) y = SplitToSequence(v)", 1.0),
}
ENDLESS = {
    "loop": (
        FOREVER + f'y = Loop("", t, x) <{BODY.format("float[]", "", "z = Identity(a)")}>',
        1,
    ),
    "integer product": (f"{SQUARE} k = Cast <to = 7> (m) y = MatMul(k, k)", 5000),
    "einsum": (f'{SQUARE} y = Einsum <equation = "ab,bc,ca,ad,bd,cd->"> (m, m, m, m, m, m)', 300),
    "suppression": (
        "f = Constant <value_ints = [4]> () s = Concat <axis = 0> (one, n, f) b = Expand(x, s) "
        "u = Concat <axis = 0> (one, one, n) p = Expand(x, u) y = NonMaxSuppression(b, p, n)",
        500_000,
    ),
}


@pytest.mark.parametrize("name", GREEDY)
def test_terabytes_are_refused_with_or_without_limits(name):
    nodes, n = GREEDY[name]
    made, feeds = taking(nodes)
    with pytest.raises(LimitError, match="memory limit of 67,108,864"):
        made.run(None, feeds(n), limits=Limits(memory=64 * MEGABYTE))
    with pytest.raises(LimitError, match="memory limit of"):
        made.run(None, feeds(n))


@pytest.mark.parametrize("name", CREEPING)
def test_what_grows_a_little_at_a_time_is_counted(name):
    made, feeds = taking(*CREEPING[name])
    with pytest.raises(LimitError, match="memory limit of 1,048,576"):
        made.run(None, feeds(20_000), limits=Limits(memory=MEGABYTE))


def test_memory_that_is_freed_no_longer_counts():
    step = "v = Expand(a, n) w = CumSum(v, axis) z = ReduceMin(w)"
    made, feeds = taking(
        'c = Constant <value_int = 100> () axis = Squeeze(zero) y = Loop(c, "", x) '
        f"<{BODY.format('float[]', '', step)}>"
    )
    assert made.run(None, feeds(50_000), limits=Limits(memory=MEGABYTE)) == [1]


def assert_stops(made, feeds):
    with pytest.raises(DeadlineError, match=r"time limit of 0\.05 s"):
        made.run(None, feeds, limits=Limits(0.05))
    limits = Limits()
    timer = threading.Timer(0.05, limits.cancel)
    timer.start()
    with pytest.raises(CancelledError):
        made.run(None, feeds, limits=limits)
    timer.join()


@pytest.mark.parametrize("name", ENDLESS)
def test_long_operators_stop(name):
    nodes, n = ENDLESS[name]
    made, feeds = taking(nodes)
    assert_stops(made, feeds(n))


@pytest.mark.parametrize("threads", [1, 2])
def test_a_long_kernel_stops_and_the_session_goes_on(threads):
    graph = """(float[N, 8] q, float[8, N] k) => (y) {
        s = MatMul(q, k) p = Softmax(s) y = MatMul(p, q)
    }"""
    made = Session(model(graph).SerializeToString(), threads=threads)
    assert_stops(made, {"q": np.ones((300_000, 8), "f"), "k": np.ones((8, 300_000), "f")})
    q = np.ones((64, 8), np.float32)
    assert_same(made.run(None, {"q": q, "k": q.T}), [q])


def test_one_long_task_stops():
    weights = {"w": np.zeros((1, 1024, 1), "f"), "r": np.zeros((1, 1024, 1024), "f")}
    graph = '(float[T, 1, 1] x) => (y) { "", y = RNN <hidden_size = 1024> (x, w, r) }'
    assert_stops(session(graph, weights=weights), {"x": np.ones((20_000, 1, 1), np.float32)})


def test_what_cannot_be_interrupted_is_refused_beforehand():
    made, feeds = taking(
        'v = Expand(x, n) y = RegexFullMatch <pattern = "(.*a){900}b"> (v)', "a" * 10**7
    )
    with pytest.raises(DeadlineError):
        made.run(None, feeds(1), limits=Limits(30))


def test_a_run_that_is_cancelled_or_late_does_not_begin():
    made, feeds = taking("y = Neg(x)")
    limits = Limits(60)
    limits.cancel()
    with pytest.raises(CancelledError):
        made.run(None, feeds(1), limits=limits)
    with pytest.raises(DeadlineError):
        made.run(None, feeds(1), limits=Limits(0))
    assert made.run(None, feeds(1), limits=Limits(float("inf"))) == [-1]


@pytest.mark.parametrize("operator", ["Neg(x)", "CumSum(x, axis)"])
def test_runs_share_a_budget_and_give_it_back(operator):
    made = session(f"(float[N] x) => (y) {{ y = {operator} }}", weights={"axis": np.array(0)})
    budget, feeds = MemoryBudget(8 * MEGABYTE), {"x": np.ones(MEGABYTE // 4, np.float32)}
    assert budget.take(15 * MEGABYTE // 2)
    with pytest.raises(BudgetError, match="budget of 8,388,608"):
        made.run(None, feeds, limits=Limits(budget=budget))
    budget.give_back(15 * MEGABYTE // 2)
    with ThreadPoolExecutor(2) as pool:
        kept = [*pool.map(lambda _: made.run(None, feeds, limits=Limits(budget=budget)), range(20))]
    assert (len(kept), budget.held) == (20, 0)
    with pytest.raises(LimitError, match="limit of 8,388,608"):
        made.run(None, {"x": np.ones(4 * MEGABYTE, np.float32)}, limits=Limits(budget=budget))


@pytest.mark.parametrize(("text", "limit"), [("max\n", None), ("4096\n", 4096)])
def test_a_control_group_caps_the_machines_memory(tmp_path, text, limit):
    physical = machine_memory(tmp_path)
    (tmp_path / "memory.max").write_text(text)
    assert machine_memory(tmp_path) == (limit or physical)


def test_folds_cannot_multiply_each_other(monkeypatch):
    monkeypatch.setattr(compiler, "LOAD_MEMORY", 16 * MEGABYTE)
    doublings = " ".join(f"v{i + 1} = Tile(v{i}, two)" for i in range(40))
    made, feeds = taking(f"v0 = Identity(values) {doublings} y = Add(v40, x)")
    assert made.memory < 16 * MEGABYTE
    with pytest.raises(LimitError):
        made.run(None, feeds(1), limits=Limits(memory=MEGABYTE))


def test_a_function_cannot_multiply_its_constants(monkeypatch):
    monkeypatch.setattr(compiler, "LOAD_MEMORY", MEGABYTE)
    header = '<domain: "my", opset_import: ["": 21, "my": 1]>'
    functions = [
        f"{header} F{n}(a) => (b) {{ t = my.F{n + 1}(a) b = my.F{n + 1}(t) }}" for n in range(12)
    ]
    constant = f"Constant <value_floats = {[1.0] * 1000}> ()"
    functions.append(f"{header} F12(a) => (b) {{ c = {constant} b = Add(a, c) }}")
    with pytest.raises(ModelError, match="memory limit"):
        session("(float x) => (y) { y = my.F0(x) }", functions=functions, opsets={"my": 1})


def test_rank_is_limited():
    with pytest.raises(ModelError, match="'x' has rank 65; the limit is 64"):
        session(f"(float{[1] * 65} x) => (y) {{ y = Neg(x) }}")


def test_errors_use_the_models_names_for_axes():
    with pytest.raises(ModelError, match=r"'s1'.*multiply \[batch, 3\] by \[4, \?\]"):
        session('(float[batch, 3] a, float[4, ?] b) => (y) { ["s1"] y = MatMul(a, b) }')


def test_memory_counts_weights_and_then_a_general_plan():
    weights = {"w": np.random.default_rng(0).random((512, 1024), np.float32)}
    made = session(
        "(float[N, 512] x, float[M, 1024] b) => (y) { p = MatMul(x, w) y = Add(p, b) }",
        weights=weights,
    )
    assert 2 * MEGABYTE < made.memory < 2.3 * MEGABYTE
    made.run(None, {"x": np.ones((2, 512), np.float32), "b": np.ones((1, 1024), np.float32)})
    assert 4 * MEGABYTE < made.memory < 4.6 * MEGABYTE


def test_work_is_bounded_by_shapes_while_guards_hold():
    graph = "(float[N, 64] x, float[M, 64] b) => (y) { p = MatMul(x, w) y = Add(p, b) }"
    made = session(graph, weights={"w": np.ones((64, 64), np.float32)})

    def work(n, m):
        return made.assess({"x": np.ones((n, 64), "f"), "b": np.ones((m, 64), "f")})[2]

    assert 2 * 1000 * 64 * 64 < work(1000, 1000) < 4 * 1000 * 64 * 64
    assert work(1, 1) < 50_000
    assert work(2, 1) is None


@pytest.mark.parametrize(
    ("nodes", "x"),
    [
        ("y = Expand(x, n)", 1.0),
        ("y = NonZero(x)", 1.0),
        (ENDLESS["loop"][0], 1.0),
        ('y = RegexFullMatch <pattern = "a"> (x)', "a"),
    ],
)
def test_work_that_data_can_steer_has_no_bound(nodes, x):
    made, feeds = taking(nodes, x)
    assert made.assess(feeds(1))[2] is None


@pytest.mark.parametrize("use", ["Expand(x, shape)", "Reshape(x, shape)", "ConstantOfShape(shape)"])
def test_a_shape_of_endless_length_costs_no_memory(use):
    endless = session(f"""(float[1] x, int64[1] size) => (y) <int64[1] rank = {{{10**12}}}> {{
        shape = Expand(size, rank)
        y = {use}
    }}""")
    with pytest.raises(EngineError):
        endless.run(None, {"x": np.float32([1]), "size": np.int64([1])})
