"""PyTorch's indexed sums, as scatter-adds of rows."""

from collections.abc import Sequence
from math import prod
from typing import Any

import torch

from . import rows_ops
from .library import is_transformed, needs_gradients, run_kernel


def surely(condition: Any) -> bool:
    """False where a graph's data would decide it."""
    if type(condition) is bool and not torch.compiler.is_compiling():
        return condition
    from torch.fx.experimental.symbolic_shapes import guard_or_false  # This import takes a second.

    return guard_or_false(condition)  # type: ignore[no-any-return]


def _add_along(
    input: torch.Tensor,
    dim: int,
    ids: torch.Tensor,
    source: torch.Tensor,
    alpha: float,
    in_place: bool,
) -> torch.Tensor:
    """Axes count as three: before `dim`, it, and after it. `ids` may have 1 for the outer two."""
    outer, rows, inner = (
        prod(input.shape[:dim]),
        input.shape[dim],
        prod(input.shape[dim + 1 :]),
    )
    count = ids.shape[1]
    # Where all the outer axes share the ids, they can serve as the width.
    across = inner == 1 and ids.shape[0] == 1 and outer != 1
    if across:
        table, values = input.reshape(outer, rows).T, source.reshape(outer, count).T
    else:
        table, values = input.reshape(outer * rows, inner), source.reshape(outer * count, inner)
        if outer != 1:
            starts = torch.arange(outer, device=ids.device)[:, None, None] * rows
            ids = torch.where((ids >= 0) & (ids < rows), ids + starts, -1)
    ids = ids.flatten() if ids.shape[2] == 1 else ids.flatten(0, 1)

    is_real = type(table) is type(values) is type(ids) is torch.Tensor and not is_transformed()
    if in_place and is_real and not needs_gradients(input, source):
        run_kernel(torch.ops.isograd.scatter_add_into.default, table, ids, values, alpha)
        if table.data_ptr() == input.data_ptr():
            torch.autograd.graph.increment_version(input)
            return input
    else:
        table = rows_ops.scatter_add(table, ids, values, alpha)
    result = (table.T if across else table).reshape(input.shape)
    return input.copy_(result) if in_place else result.contiguous()


def _axis(input: torch.Tensor, dim: int, source: torch.Tensor) -> int:
    """It also makes the checks that the sums share."""
    axes = max(input.ndim, 1)
    if not -axes <= dim < axes:
        raise IndexError(f"isograd: dim is {dim}; the input has {input.ndim} axes")
    if source.dtype != input.dtype:
        raise ValueError(f"isograd: the source is {source.dtype}; expected {input.dtype}")
    if max(source.ndim, 1) != axes:
        raise ValueError(f"isograd: the source has {source.ndim} axes; expected {input.ndim}")
    return dim % axes


def is_exact(input: torch.Tensor) -> bool:
    """Integers have one sum in any order."""
    return not (input.is_floating_point() or input.is_complex())


def _index_add(
    input: torch.Tensor,
    dim: int,
    index: torch.Tensor,
    source: torch.Tensor,
    alpha: float,
    in_place: bool,
) -> torch.Tensor:
    if is_exact(input):
        return (input.index_add_ if in_place else input.index_add)(dim, index, source, alpha=alpha)
    dim = _axis(input, dim, source)
    if input.ndim == 0:
        result = _index_add(input[None], 0, index, source, alpha, in_place)
        return input if in_place else result[0]
    expected = (*input.shape[:dim], index.numel(), *input.shape[dim + 1 :])
    if index.ndim > 1 or (tuple(source.shape) or (1,)) != expected:
        shapes = f"index is {tuple(index.shape)} and source {tuple(source.shape)}"
        raise ValueError(f"isograd: {shapes}; expected one axis, and {expected}")
    return _add_along(input, dim, index.reshape(1, index.numel(), 1), source, alpha, in_place)


def index_add(
    input: torch.Tensor, dim: int, index: torch.Tensor, source: torch.Tensor, *, alpha: float = 1
) -> torch.Tensor:
    """torch.index_add, summed in a fixed order and rounded once."""
    return _index_add(input, dim, index, source, alpha, False)


def index_add_(
    input: torch.Tensor, dim: int, index: torch.Tensor, source: torch.Tensor, *, alpha: float = 1
) -> torch.Tensor:
    """index_add in place."""
    return _index_add(input, dim, index, source, alpha, True)


def _shared(index: torch.Tensor, axes: range) -> torch.Tensor:
    """Cut the axes down to 1, if the index was only expanded along them all."""
    if all(surely(index.shape[axis] == 1) or surely(index.stride(axis) == 0) for axis in axes):
        for axis in axes:
            index = index.narrow(axis, 0, 1)
    return index


def _scatter_add(
    input: torch.Tensor, dim: int, index: torch.Tensor, src: torch.Tensor, in_place: bool
) -> torch.Tensor:
    if is_exact(input) or surely(index.numel() == 0):
        return (input.scatter_add_ if in_place else input.scatter_add)(dim, index, src)
    dim = _axis(input, dim, src)
    if 0 in (input.ndim, index.ndim, src.ndim):
        table, index, src = torch.atleast_1d(input, index, src)
        result = _scatter_add(table, dim, index, src, in_place)
        return input if in_place else result.view(input.shape)
    if index.ndim != input.ndim or any(
        surely(size > src.shape[axis]) or (axis != dim and surely(size > input.shape[axis]))
        for axis, size in enumerate(index.shape)
    ):
        shapes = f"{tuple(index.shape)}, input {tuple(input.shape)} and src {tuple(src.shape)}"
        raise ValueError(
            f"isograd: index is {shapes}; it must fit in src, and but for dim in input"
        )
    if src.shape != index.shape:
        src = src[tuple(slice(size) for size in index.shape)]
    reached = (*index.shape[:dim], input.shape[dim], *index.shape[dim + 1 :])
    if input.shape != reached:
        result = input if in_place else input.clone(memory_format=torch.contiguous_format)
        _scatter_add(result[tuple(slice(size) for size in reached)], dim, index, src, True)
        return result
    index = _shared(_shared(index, range(dim)), range(dim + 1, index.ndim))
    sizes = (prod(index.shape[:dim]), index.shape[dim], prod(index.shape[dim + 1 :]))
    return _add_along(input, dim, index.reshape(sizes), src, 1, in_place)


def scatter_add(
    input: torch.Tensor, dim: int, index: torch.Tensor, src: torch.Tensor
) -> torch.Tensor:
    """torch.scatter_add, summed in a fixed order and rounded once."""
    return _scatter_add(input, dim, index, src, False)


def scatter_add_(
    input: torch.Tensor, dim: int, index: torch.Tensor, src: torch.Tensor
) -> torch.Tensor:
    """scatter_add in place."""
    return _scatter_add(input, dim, index, src, True)


def index_accumulate(
    input: torch.Tensor, indices: Sequence[torch.Tensor | None], values: torch.Tensor
) -> torch.Tensor:
    """torch.index_put with `accumulate` and integer indices: the gradient of `x[indices]`."""
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    axes = list(given)
    ids, is_valid = 0, True
    for axis, index in given.items():
        size, index = input.shape[axis], index.to(input.device, torch.int64)
        is_valid = is_valid & (index >= -size) & (index < size)
        ids = ids * size + torch.where(index < 0, index + size, index)
    flat = torch.where(is_valid, ids, -1)
    # The indices' shape takes their place if they are neighbours, and otherwise comes first.
    dim = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
    places = list(range(dim, dim + len(axes)))
    moved = input.movedim(axes, places)
    table = moved.flatten(dim, places[-1])
    before, after = table.shape[:dim], table.shape[dim + 1 :]
    values = values.to(input.device).expand(*before, *flat.shape, *after)
    result = _add_along(table, dim, flat.reshape(1, flat.numel(), 1), values, 1, False)
    return result.reshape(moved.shape).movedim(places, axes)
