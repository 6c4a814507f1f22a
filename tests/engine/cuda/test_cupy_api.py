"""All that the stand-in accepts, the real CuPy does too. Importing it needs no GPU."""

import inspect
import operator
import re
from pathlib import Path

import pytest

import engine
from engine.cuda.differences import CupyFunctions
from tests.engine.cuda import arrays

cupy = pytest.importorskip("cupy")

Parameter = inspect.Parameter


def assert_fits(ours, theirs):
    """Each argument that binds to `ours` reaches the same parameter of `theirs`."""
    offered = list(theirs.parameters.values())
    takes_any_keyword = any(p.kind is Parameter.VAR_KEYWORD for p in offered)
    for position, parameter in enumerate(ours.parameters.values()):
        if parameter.kind is Parameter.KEYWORD_ONLY:
            assert takes_any_keyword or parameter.name in theirs.parameters
        else:
            real = offered[position]
            assert (real.name, real.kind) == (parameter.name, parameter.kind)
    variadic = Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD
    for real in offered:
        if real.default is Parameter.empty and real.kind not in variadic:
            assert ours.parameters[real.name].default is Parameter.empty


def real_signature(function):
    """Cython keeps it only in the first line of the docstring, with C types."""
    if not inspect.isbuiltin(function) and not inspect.ismethoddescriptor(function):
        return inspect.signature(function)
    parameters = re.match(r"[\w.]+\((.*)\)", function.__doc__)[1]
    return arrays.signature(re.sub(r"(^|, )\w+ (?=\w)", r"\1", parameters))


@pytest.mark.parametrize("name", arrays.FUNCTIONS)
def test_function(name):
    real = operator.attrgetter(name)(cupy)
    assert_fits(arrays.signature(arrays.FUNCTIONS[name]), real_signature(real))


@pytest.mark.parametrize("name", arrays.METHODS)
def test_method(name):
    ours = arrays.signature(f"self, {arrays.METHODS[name]}")
    assert_fits(ours, real_signature(getattr(cupy.ndarray, name)))


@pytest.mark.parametrize("name", ["get", "set"])
def test_transfer(name):
    ours = inspect.signature(getattr(arrays.DeviceArray, name))
    assert_fits(ours, real_signature(getattr(cupy.ndarray, name)))


def test_array_attributes():
    public = {name for name in vars(arrays.DeviceArray) if not name.startswith("_")}
    assert public <= set(dir(cupy.ndarray))


def test_ufuncs():
    special = pytest.importorskip("cupyx.scipy.special")
    for module, names in (cupy, arrays.UFUNCS), (special, arrays.SPECIAL):
        assert [name for name in names if not isinstance(getattr(module, name), cupy.ufunc)] == []
    assert all(getattr(cupy, name)._scatter_op for name in arrays.SCATTERS)


def test_constants():
    stand_in = arrays.make_cupy()
    for name in arrays.CONSTANTS:
        assert repr(getattr(cupy, name)) == repr(getattr(stand_in, name))


def test_every_name_that_operators_ask_of_their_namespace():
    """Also on branches that no test takes."""
    sources = (path.read_text() for path in Path(engine.ops.__file__).parent.rglob("*.py"))
    names = {name for source in sources for name in re.findall(r"\bxp\.(\w[\w.]*\w)", source)}
    xp = CupyFunctions(cupy, None)
    assert "concatenate" in names
    assert all(operator.attrgetter(name)(xp) is not None for name in names)


def test_streams_graphs_and_kernels_are_as_the_stand_in_has_them(monkeypatch):
    pytest.importorskip("nvmath")
    from tests.engine.cuda.standin import Driver

    stand_in = Driver().libraries(monkeypatch).cupy

    def public(thing):
        return {name for name in dir(thing) if not name.startswith("_")} - {"captured"}

    stream = stand_in.cuda.Stream(non_blocking=True)
    stream.begin_capture()
    pairs = [
        *(
            (getattr(stand_in.cuda, x), getattr(cupy.cuda, x))
            for x in ("driver", "memory", "runtime")
        ),
        (stand_in.cuda, cupy.cuda),
        (stand_in.cuda.Device, cupy.cuda.Device),
        (stream, cupy.cuda.Stream.null),
        (stream.end_capture(), cupy.cuda.Graph),
        (stand_in.RawKernel("", ""), cupy.RawKernel),
        (stand_in.get_default_memory_pool(), cupy.cuda.MemoryPool),
    ]
    for ours, real in pairs:
        assert public(ours) <= public(real)
