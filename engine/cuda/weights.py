"""A session's weights on the GPU. Programs that need the same bytes share them."""

from collections.abc import Hashable
from weakref import WeakValueDictionary

import numpy as np
from xxhash import xxh3_128_digest

from engine.cuda.lane import LANE
from engine.dims import evaluate
from engine.ops.namespace import Array, HostArray
from engine.runtime.view import Buffer


class Weights:
    def __init__(self) -> None:
        self._uploaded: WeakValueDictionary[Hashable, Array] = WeakValueDictionary()

    def upload(self, buffer: Buffer, constant: HostArray | None) -> Array:
        """The buffer's contents, which are a constant unless it fills itself."""
        if buffer.fill:
            buffer.fill(constant := np.zeros(evaluate(buffer.size, {}), buffer.dtype))
        assert constant is not None
        host = constant.reshape(-1).view(np.uint8)
        if (array := self._uploaded.get(key := xxh3_128_digest(host.data))) is None:
            # Unlike `asarray`, this leaves no pinned copy of each weight in CuPy's pool.
            array = LANE.get().cupy.empty(host.shape, host.dtype)
            array.set(host)
            self._uploaded[key] = array
        return array
