"""Errors speak of a model's axes by the names that it gives them, not by our symbols."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from engine.errors import ModelError
from engine.graph.ir import Value
from engine.ops.table import REFUSALS
from engine.signature import ValueSpec

_SYMBOL = re.compile(r"""(?<![\w'"])s\d+(?![\w'"])""")  # The model's own text is in quotes.


def axis_names(specs: Sequence[ValueSpec], inputs: Sequence[Value]) -> dict[str, str]:
    return {
        str(dim): name
        for spec, value in zip(specs, inputs, strict=False)
        for name, dim in zip(spec.shape or (), value.shape or (), strict=False)
        if isinstance(name, str)
    }


@contextmanager
def naming_axes(names: Mapping[str, str]) -> Iterator[None]:
    """A size without a name becomes a question mark, as in a signature."""
    try:
        yield
    except ModelError as error:
        if isinstance(error.__cause__, REFUSALS):
            reason = str(error.__cause__)
            named = _SYMBOL.sub(lambda symbol: names.get(symbol.group(), "?"), reason)
            error.args = (str(error).replace(reason, named),)
        raise
