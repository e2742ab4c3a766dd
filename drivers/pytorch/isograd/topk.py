"""The arguments of top-k attention: the ids of each query's keys, and values that lie in K."""

from typing import Any

import torch

from .attention_ops import SEQ_FIRST, Problem, Storage, StorageFields
from .library import is_transformed, needs_gradients

# These nodes of autograd only put a view's gradient back in its place.
_SLICES = ("SliceBackward0", "AliasBackward0", "SplitBackward0", "SplitWithSizesBackward0")


def _lies_in(v: torch.Tensor, k: torch.Tensor) -> bool:
    return bool(
        all(type(x) in (torch.Tensor, torch.nn.Parameter) for x in (k, v))
        and v.ndim == k.ndim > 0
        and (v.dtype, v.shape[:-1], v.stride()) == (k.dtype, k.shape[:-1], k.stride())
        and v.shape[-1] <= k.shape[-1]
        and torch._C._is_alias_of(v, k)
        and v.storage_offset() == k.storage_offset()
    )


def _only_feeds(v: torch.Tensor, k: torch.Tensor) -> bool:
    """Whether V's gradient would go straight to K's, unwatched. Shared memory does not say so."""
    node = v.grad_fn
    if node is None or node.name() not in _SLICES or v.retains_grad or v._backward_hooks:
        return False
    source, place = node.next_functions[0]
    if k.grad_fn is None:
        return getattr(source, "variable", None) is k
    return source is k.grad_fn and bool(place == k.output_nr)


def _is_first_columns(v: torch.Tensor, k: torch.Tensor) -> bool:
    if v is k:
        return True
    # A tracer shows neither the memory nor the graph.
    if is_transformed() or not _lies_in(v, k):
        return False
    return not needs_gradients(k, v) or _only_feeds(v, k)


def values_of(
    k: torch.Tensor, v: torch.Tensor | None, dim_v: int | None, key_ids: torch.Tensor | None
) -> tuple[torch.Tensor, bool]:
    """V, and whether the op is to find it in K, whose gradient then holds V's too."""
    if v is None and dim_v is not None:
        if k.ndim == 0 or not 0 < dim_v <= k.shape[-1]:
            raise ValueError(
                f"isograd: dim_v is {dim_v}; expected 1 up to the last axis of k, {tuple(k.shape)}"
            )
        return k.detach()[..., :dim_v], True
    if v is None or dim_v is not None:
        raise ValueError("isograd: a call takes either the values, or None for them and dim_v")
    # Dense calls are left alone, since one rounding in place of two would change their bits.
    if key_ids is not None and _is_first_columns(v, k):
        return v.detach(), True
    return v, False


def _broadcast_ids(ids: Any, problem: Problem, layout: int) -> torch.Tensor:
    """From the caller's order of axes to [batch, seq_q, heads_k, slots]."""
    if not isinstance(ids, torch.Tensor) or ids.dtype not in (torch.int32, torch.int64):
        kind = ids.dtype if isinstance(ids, torch.Tensor) else f"a {type(ids).__name__}"
        raise ValueError(f"isograd: key_ids is {kind}; expected a tensor of int32 or int64")
    given, q, k = tuple(ids.shape), problem.q.shape, problem.k.shape
    if layout == SEQ_FIRST:
        full = (q[0], q[1], k[2])
        is_packed = problem.cu_seqlens_q is not None
        names = f"{'rows' if is_packed else 'batch, seq_q'}, heads_k, slots"
        ids = ids[None] if is_packed else ids
        ids = ids[:, :, None] if ids.ndim == 3 else ids
    else:
        full, names = (q[0], q[2], k[1]), "batch, heads_k, seq_q, slots"
        ids = ids[(None,) * (4 - ids.ndim)].transpose(1, 2)
    if ids.ndim != 4 or any(n != 1 and n != m for n, m in zip(ids.shape[:3], full, strict=True)):
        sizes = f"a batch of {full[0]} with {full[1]} queries and {full[2]} KV heads"
        raise ValueError(f"isograd: key_ids is {given}; expected [{names}], for {sizes}")
    return ids.expand(*full, -1)


def with_keys(
    problem: Problem, storage: StorageFields, key_ids: torch.Tensor | None, v_in_k: bool
) -> StorageFields:
    if key_ids is None and not v_in_k:
        return storage
    if key_ids is not None and problem.visible is not None:
        raise NotImplementedError(
            "isograd: key_ids do not go with a boolean mask or block_mask; an id of -1 hides a key"
        )
    whole = Storage(*storage)
    ids = None if key_ids is None else _broadcast_ids(key_ids, problem, whole.layout)
    return whole._replace(key_ids=ids, v_in_k=v_in_k)
