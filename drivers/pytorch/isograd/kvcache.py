"""FlashAttention-2's function for decoding. The attention is that of training, with its bits."""

from collections.abc import Sequence
from typing import Any

import torch

from .attention_ops import Storage
from .library import wide_type
from .problem import attend, make_problem, require_axes, with_masks
from .topk import values_of, with_keys


def _rotate(
    x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor, places: torch.Tensor, interleaved: bool
) -> torch.Tensor:
    """The rotary embedding of x's first columns, rounded once. `places` is [batch, seq or 1]."""
    if cos.ndim != 2 or cos.shape != sin.shape or 2 * cos.shape[1] > x.shape[3]:
        raise ValueError(
            f"isograd: rotary_cos is {tuple(cos.shape)} and rotary_sin {tuple(sin.shape)}; "
            f"expected both [positions, up to {x.shape[3] // 2}]"
        )
    half = cos.shape[1]
    cos, sin = (table[places][:, :, None].to(wide_type(x)) for table in (cos, sin))
    axis = -1 if interleaved else -2
    a, b = x[..., : 2 * half].unflatten(-1, (half, 2) if interleaved else (2, half)).unbind(axis)
    turned = torch.stack([a * cos - b * sin, a * sin + b * cos], axis).flatten(-2).to(x.dtype)
    return torch.cat([turned, x[..., 2 * half :]], -1)


def _slots(
    places: torch.Tensor, table: torch.Tensor | None, pages: int, page_rows: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """The page and the row of each new key. PyTorch would wrap a negative index, so none is."""
    if table is None:
        rows = torch.where(places < 0, page_rows, places)
        return torch.arange(len(places), device=places.device)[:, None], rows
    named = table.gather(1, places // page_rows)
    return torch.where(named < 0, pages, named), places % page_rows


def flash_attn_with_kvcache(
    q: torch.Tensor,
    k_cache: torch.Tensor,
    v_cache: torch.Tensor | None,
    k: torch.Tensor | None = None,
    v: torch.Tensor | None = None,
    rotary_cos: torch.Tensor | None = None,
    rotary_sin: torch.Tensor | None = None,
    cache_seqlens: int | torch.Tensor | None = None,
    cache_batch_idx: torch.Tensor | None = None,
    cache_leftpad: torch.Tensor | None = None,
    block_table: torch.Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: torch.Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
    *,
    sinks: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    mask: torch.Tensor | None = None,
    block_mask: torch.Tensor | None = None,
    block_size: int | Sequence[int] | None = None,
    key_ranges: torch.Tensor | None = None,
    key_ids: torch.Tensor | None = None,
    dim_v: int | None = None,
    return_key_weights: bool = False,
) -> Any:
    """Write any new `k` and `v` into the cache at `cache_seqlens`, and attend to the cache.

    The cache is [batch, seq, heads, dim], or with `block_table` [pages, page rows, heads, dim].
    `num_splits` is ignored: keys are split where that pays, which changes no bit.

    `key_ids` counts keys within their sequence, the new ones included. With `dim_v`, `v_cache` and
    `v` are None.
    """
    # New values are written through the caller's own view, which autograd may have to follow.
    v_cache, v_in_k = values_of(k_cache, v_cache, dim_v, key_ids if v is None else None)
    if dim_v is not None and v is not None:
        raise ValueError("isograd: with dim_v the new values are part of k, so v must be None")
    require_axes("batch, seq, heads, dim", q=q, k_cache=k_cache, v_cache=v_cache)
    batch, (pages, page_rows) = q.shape[0], k_cache.shape[:2]
    lacks_one = dim_v is None and (k is None) != (v is None)
    if lacks_one or (rotary_cos is None) != (rotary_sin is None):
        raise ValueError("isograd: k and v need each other, and so do rotary_cos and rotary_sin")
    if (k is not None and cache_seqlens is None) or (rotary_cos is not None and k is None):
        raise ValueError("isograd: new keys need cache_seqlens, and rotary_cos needs new keys")
    table = block_table
    if cache_batch_idx is not None:
        if block_table is not None:
            raise ValueError("isograd: a call takes cache_batch_idx or block_table, but not both")
        table = cache_batch_idx[:, None]  # Each sequence is one page.
    elif table is None and pages > batch:
        k_cache, v_cache = k_cache[:batch], v_cache[:batch]

    ends = cache_seqlens
    if ends is None and table is not None:
        ends = table.shape[-1] * page_rows
    for name, tensor in (("cache_seqlens", ends), ("cache_leftpad", cache_leftpad)):
        if isinstance(tensor, torch.Tensor) and tensor.shape != (batch,):
            raise ValueError(f"isograd: {name} is {tuple(tensor.shape)}; expected ({batch},)")
    if ends is not None and not isinstance(ends, torch.Tensor):
        ends = torch.full((batch,), ends, dtype=torch.int32, device=q.device)
    if k is not None and ends is not None:
        for name, new, cache in (("k", k, k_cache), ("v", v, v_cache)):
            expected = (batch, *k.shape[1:2], *cache.shape[2:])
            if new is not None and (new.shape != expected or new.dtype != cache.dtype):
                found = f"{name} is {tuple(new.shape)} of {new.dtype}"
                raise ValueError(f"isograd: {found}; expected {expected} of {cache.dtype}")
        starts = ends[:, None]
        places = starts + torch.arange(k.shape[1], device=q.device)
        if rotary_cos is not None and rotary_sin is not None:
            k = _rotate(k, rotary_cos, rotary_sin, places, rotary_interleaved)
            # As in FlashAttention, queries that see every key all stand at one place.
            if causal or max(window_size) >= 0:
                starts = starts + torch.arange(q.shape[1], device=q.device)
            q = _rotate(q, rotary_cos, rotary_sin, starts, rotary_interleaved)
        slots = _slots(places, table, pages, page_rows)
        k_cache[slots] = k
        if v is not None:
            v_cache[slots] = v
        ends = ends + k.shape[1]

    lengths = ends if ends is None or cache_leftpad is None else ends - cache_leftpad
    storage = Storage(seqlens_k=lengths, left_pad_k=cache_leftpad, page_table=table)
    options = (0.0, softmax_scale, causal, window_size, softcap, alibi_slopes, sinks, bias)
    problem = make_problem(q, k_cache, v_cache, *options)
    problem, fields = with_masks(problem, storage, mask, block_mask, block_size, key_ranges)
    fields = with_keys(problem, fields, key_ids, v_in_k)
    o, lse, *weights = attend(problem, fields, return_key_weights)
    if return_softmax_lse:
        return o, lse, *weights
    return (o, *weights) if weights else o
