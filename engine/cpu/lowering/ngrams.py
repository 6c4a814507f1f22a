"""The counting behind TfIdfVectorizer."""

from engine.cpu.kernel import Blocks
from engine.cpu.kernels.epilogue import Store
from engine.cpu.kernels.ngrams import CountNgrams, hash_edges
from engine.cpu.lowering.context import CpuContext, lowers
from engine.graph.ir import Node, Value
from engine.runtime.view import Loops


@lowers("inferd.CountNgrams")
def count_ngrams(c: CpuContext, node: Node) -> None:
    tokens, edges, columns = node.reads()
    assert edges.constant is not None
    starts, bucketed, shift = hash_edges(edges.constant)
    x, epilogue, width = c.view(tokens), c.epilogue(), node.attributes["width"]
    loops = Loops.over([*epilogue.views, x], range(x.ndim - 1))
    kernel = CountNgrams(
        Store.of(epilogue),
        loops,
        Blocks.worth_a_task(loops.count, width + x.shape[-1]),
        Blocks(width, width),
        tokens=x.start,
        length=x.shape[-1],
        stride=x.strides[-1],
        edges=c.view(edges).start,
        counted_in=c.view(columns).start,
        bucket_starts=c.view(Value.of(starts)).start,
        bucketed=c.view(Value.of(bucketed)).start,
        shift=shift,
        shortest=node.attributes["shortest"],
        longest=node.attributes["longest"],
        skips=node.attributes["skips"],
    )
    c.launch(kernel)
