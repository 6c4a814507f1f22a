"""A model with real weights, and inputs for both its compiled and its general plan."""

import numpy as np
import onnx

from tests.engine.models import assert_same, model

_ROWS, _WIDTH = 2**13, 40  # a table large enough to be mapped


class Weighty:
    def __init__(self, seed=0):
        random = np.random.default_rng(seed)
        self.table = random.normal(size=(_ROWS, _WIDTH)).astype(np.float32)
        self.matrix = random.normal(size=(_WIDTH, 8)).astype(np.float32)

    def save(self, path, external=False):
        graph = """(int64[N] ids, float[N, 8] shift) => (float[N, 8] y) {
            rows = Gather(table, ids)  product = MatMul(rows, matrix)  y = Add(product, shift)
        }"""
        proto = model(graph, weights={"table": self.table, "matrix": self.matrix})
        path.parent.mkdir(exist_ok=True)
        if external:
            (path.parent / "weights").write_bytes(b"")  # in place; onnx would append
            for tensor in proto.graph.initializer:
                onnx.external_data_helper.set_external_data(tensor, "weights")
        onnx.save(proto, path)
        return path

    def check(self, session, general=True):
        """One row of `shift` breaks the assumption that both axes named N are equal."""
        ids = np.array([5, -1, 4000])
        for rows in [3, 1] if general else [3]:
            shift = np.ones((rows, 8), np.float32)
            expected = self.table[ids] @ self.matrix + shift
            assert_same(session.run(None, {"ids": ids, "shift": shift}), [expected], atol=1e-4)
        assert bool(session._fallbacks[-1].cache_info().currsize) == general
