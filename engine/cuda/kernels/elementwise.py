"""Fused elementwise chains, copies and Gather: kernels that are little but an epilogue."""

from engine.cuda.codegen.function import INT32, INT64, WIDEST_ACCESS
from engine.cuda.kernel import Kernel, merged_with, vector_width
from engine.runtime.epilogue import Epilogue
from engine.runtime.view import View


def elementwise(epilogue: Epilogue, source: View | None = None) -> Kernel:
    """`source` stands for the kernel's own result."""
    k = Kernel("Elementwise", threads=256)
    epilogue, sources = merged_with(epilogue, [source] if source else [], epilogue.out.order)
    (*rows, columns), width = epilogue.out.shape, vector_width(epilogue.out)
    # Where odd rows keep vectors short, a thread takes several, to keep as many bytes in flight.
    turns = WIDEST_ACCESS // (width * max(epilogue.out.dtype.itemsize, 2)) if rows else 1
    pending = []
    for (*row, vector), exists in k.turns((*rows, columns // width), turns):
        position = [*row, vector * width]
        results = k.load(sources[0], position, width) if sources else [k.constant(0)] * width
        pending.append((exists, position, k.finish(epilogue, position, results)))
    for exists, position, values in pending:
        with k.when(exists):
            k.store(epilogue.out, position, values)
    return k


def gather(epilogue: Epilogue, data: View, indices: View, axis: int, failure: int) -> Kernel:
    k = Kernel("Gather")
    shape, length, stride = epilogue.out.shape, k.size(data.shape[axis]), data.strides[axis]
    others = data.transpose(other for other in range(data.ndim) if other != axis)
    inputs = [
        others.insert_axes(axis, indices.shape),
        indices.insert_axes(indices.ndim, shape[axis + indices.ndim :]).broadcast(shape),
    ]
    epilogue, (rows, indices) = merged_with(epilogue, inputs, epilogue.out.order)
    data = rows.insert_axes(0, (data.shape[axis],), (stride,))
    width = vector_width(epilogue.out) if indices.strides[-1] == 0 else 1
    for position in k.vectors(epilogue.out.shape, width):
        index, limit = k.load(indices, position)[0].astype(INT64), k.index(length).astype(INT64)
        row = (index < 0).where(index + limit, index)
        is_outside = (row < 0) | (row >= limit)
        k.fail_if(is_outside, failure, index)
        safe_row = is_outside.where(row.like(0), row).astype(INT32)
        k.write(epilogue, position, k.load(data, [safe_row, *position], width))
    return k
