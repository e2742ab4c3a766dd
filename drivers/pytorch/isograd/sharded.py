"""Runs attention and the embedding on each rank's part of DTensors.

A sharding rule could not tell a rank where its part starts, and dropout depends on that.
"""

from collections.abc import Sequence
from math import prod
from typing import Any

import torch

from .attention_ops import HEADS_FIRST, SEQ_FIRST, Problem, Storage, run_forward, run_with_weights
from .rows_ops import Entries, gather

# For each axis of the mesh, the part of the work that it splits, or None.
Splits = Sequence[str | None]
# The axis of a tensor that each part of the work lies along.
Axes = dict[str, int]

_SCORES: Axes = {"batch": 0, "heads": 1}
_ROWS: Axes = {"batch": 0}
_OTHER_AXES: dict[str, Axes] = {
    "sink": {"heads": 0},
    **dict.fromkeys(("bias", "alibi", "visible", "key_ranges"), _SCORES),
    **dict.fromkeys(("seqlens_k", "left_pad_q", "left_pad_k", "page_table"), _ROWS),
    **{name: {} for name in ("cu_seqlens_q", "cu_seqlens_k")},
}


def is_sharded(tensor: torch.Tensor) -> bool:
    # Importing the class would cost every program a second.
    return type(tensor).__name__ == "DTensor"


def local(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to_local() if is_sharded(tensor) else tensor


def _splits_of(tensor: Any, axes: Axes) -> list[str | None]:
    """Any other placement is gathered first."""
    from torch.distributed.tensor import Shard

    parts = {axis: part for part, axis in axes.items()}
    return [parts.get(p.dim) if type(p) is Shard else None for p in tensor.placements]


def _placements(splits: Splits, axes: Axes, otherwise: Any) -> list[Any]:
    from torch.distributed.tensor import Replicate, Shard

    return [
        Replicate() if part is None else Shard(axes[part]) if part in axes else otherwise
        for part in splits
    ]


def _take(tensor: Any, mesh: Any, splits: Splits, axes: Axes) -> torch.Tensor:
    """This rank's part. A plain tensor counts as the whole, on every rank."""
    from torch.distributed.tensor import DTensor, Partial, Replicate

    if not is_sharded(tensor):
        tensor = DTensor.from_local(tensor, mesh, run_check=False)
    tensor = tensor.redistribute(mesh, _placements(splits, axes, Replicate()))
    # What several ranks share gets a part of its gradient from each.
    return tensor.to_local(grad_placements=_placements(splits, axes, Partial()))


def _join(part: torch.Tensor, mesh: Any, splits: Splits, axes: Axes, shape: Sequence[int]) -> Any:
    from torch.distributed.tensor import DTensor, Partial

    order = sorted(range(part.ndim), key=lambda axis: -part.stride(axis))
    strides = torch.empty_permuted(shape, order, device="meta").stride()
    placements = _placements(splits, axes, Partial())
    return DTensor.from_local(part, mesh, placements, shape=torch.Size(shape), stride=strides)


def _span(size: int, mesh: Any, splits: Splits, part: str) -> tuple[int, int]:
    """Where this rank's share of an axis starts, and its length, as torch.chunk cuts it."""
    start = 0
    for axis, split in enumerate(splits):
        if split == part:
            chunk = -(-size // mesh.size(axis))
            skipped = min(chunk * mesh.get_local_rank(axis), size)
            start, size = start + skipped, min(chunk, size - skipped)
    return start, size


def attend(problem: Problem, storage: Storage, with_weights: bool) -> tuple[torch.Tensor, ...]:
    """The result is sharded as Q is along the batch and the heads."""
    q = problem.q
    mesh, heads_axis = q.device_mesh, 2 if storage.layout == SEQ_FIRST else 1
    operand = {"batch": 0, "heads": heads_axis}
    if problem.cu_seqlens_q is not None:
        del operand["batch"]
    splits = _splits_of(q, operand)
    sizes = {"batch": q.shape[0], "heads": q.shape[heads_axis]}
    head_shards = prod([mesh.size(axis) for axis, split in enumerate(splits) if split == "heads"])

    keys = operand if storage.page_table is None else {"heads": heads_axis}
    ids, slots = storage.key_ids, operand | {"heads": 2}
    heads_k = problem.k.shape[heads_axis]
    if with_weights and heads_k != 1 and heads_k % head_shards:
        raise NotImplementedError(
            f"isograd: return_key_weights with {heads_k} KV heads on {head_shards} ranks; "
            "expected one KV head, or as many on each rank"
        )

    def take_by_kv_head(tensor: torch.Tensor, axes: Axes) -> torch.Tensor:
        if heads_k % head_shards == 0:
            return _take(tensor, mesh, splits, axes)
        # Ranks share KV heads, so each takes those of its own query heads.
        whole = _take(tensor, mesh, splits, {p: axis for p, axis in axes.items() if p != "heads"})
        if heads_k == 1:
            return whole
        start, count = _span(sizes["heads"], mesh, splits, "heads")
        spread = whole.repeat_interleave(sizes["heads"] // heads_k, axes["heads"])
        return spread.narrow(axes["heads"], start, count)

    def take_others(fields: Any) -> dict[str, Any]:
        taken = {}
        for name, tensor in zip(fields._fields, fields, strict=True):
            if name in _OTHER_AXES and tensor is not None:
                own = _OTHER_AXES[name].items()
                axes = {part: axis for part, axis in own if tensor.shape[axis] == sizes[part]}
                taken[name] = _take(tensor, mesh, splits, axes)
        return taken

    parts = problem._replace(
        q=_take(q, mesh, splits, operand),
        k=take_by_kv_head(problem.k, keys),
        v=take_by_kv_head(problem.v, keys),
        **take_others(problem),
    )
    storage = storage._replace(
        batch_start=_span(sizes["batch"], mesh, splits, "batch")[0],
        head_start=_span(sizes["heads"], mesh, splits, "heads")[0],
        key_ids=None if ids is None else take_by_kv_head(ids, slots),
        **take_others(storage),
    )
    o, lse, *weights = (run_with_weights if with_weights else run_forward)(*parts, *storage)
    batch, heads, rows, dim = *sizes.values(), lse.shape[2], o.shape[3]
    if storage.layout == HEADS_FIRST:
        o = _join(o, mesh, splits, _SCORES, (batch, heads, rows, dim))
    else:
        o = _join(o, mesh, splits, {"batch": 0, "heads": 2}, (batch, rows, heads, dim))
    lse = _join(lse, mesh, splits, _SCORES, (batch, heads, rows))
    if ids is None or not with_weights:
        return o, lse
    # Ranks that share the one KV head each hold a part of the sum over its query heads.
    axes = {"batch": 0} if heads_k % head_shards else slots
    return o, lse, _join(weights[0], mesh, splits, axes, ids.shape)


def embed(ids: torch.Tensor, table: Any, entries: Entries) -> torch.Tensor:
    """A table that is sharded by rows gives a partial sum, to which other ranks add zeros."""
    mesh, table_axes = table.device_mesh, {"rows": 0, "width": 1}
    # A mean has to count the entries of all ranks.
    id_axes = {} if entries.mean else {f"ids {axis}": axis for axis in range(ids.ndim)}
    splits = _splits_of(table, table_axes)
    if is_sharded(ids):
        splits = [a or b for a, b in zip(splits, _splits_of(ids, id_axes), strict=True)]
    own_table, own_ids = _take(table, mesh, splits, table_axes), _take(ids, mesh, splits, id_axes)
    flat = own_ids.reshape(-1)
    if "rows" in splits:
        start, count = _span(table.shape[0], mesh, splits, "rows")
        # In bags of one, padding gathers zeros. An id outside the whole table is still a fault.
        is_others = (
            (flat >= 0) & (flat < table.shape[0]) & ((flat < start) | (flat >= start + count))
        )
        own = torch.where(is_others, count, torch.where(flat == start + count, -1, flat - start))
        offsets = torch.arange(flat.shape[0] + 1, device=flat.device)
        values = gather(own_table, own, *Entries(count, entries.mean, offsets=offsets))
        if entries.padding_id >= 0:
            values = torch.where((flat == entries.padding_id)[:, None], values.detach(), values)
    else:
        values = gather(own_table, flat, *entries)
    values = values.view(*own_ids.shape, own_table.shape[1])
    return _join(values, mesh, splits, id_axes | {"width": ids.ndim}, (*ids.shape, table.shape[1]))
