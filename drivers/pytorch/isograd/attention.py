"""FlashAttention-2's functions for training, with sinks, a bias, masks and top-k keys."""

from collections.abc import Sequence
from typing import Any

import torch

from . import attention_ops, plain, sharded
from .attention_ops import Problem, Storage, StorageFields
from .problem import attend, make_problem, require_axes, with_masks
from .topk import values_of, with_keys


def _dropout_signs(problem: Problem, storage: StorageFields) -> torch.Tensor:
    if not problem.dropout:
        return sharded.local(problem.q).new_empty(0)
    if sharded.is_sharded(problem.q):
        raise NotImplementedError("isograd: return_attn_probs with dropout takes no DTensor")
    return attention_ops.run_dropout_mask(*problem, *storage).to(problem.q.dtype) * 2 - 1


def flash_attn_func(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor | None,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: torch.Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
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
    """Attention over [batch, seq, heads, dim] tensors. It is deterministic whatever the flag says.

    `sinks`, [heads], adds a logit with no value to each softmax. `bias` is added to the scores,
    and broadcasts to [batch, heads, seq_q, seq_k]. Both get gradients.

    `mask` broadcasts likewise, and is True where a key is seen. `block_mask` has one such element
    for each `block_size` queries and keys. With `key_ranges`, [batch, heads, seq_k, 2 or 4], a key
    is seen only by the queries from its first bound up to its second, or its third to its fourth.

    With `key_ids`, [batch, seq_q, heads_k, slots] or [batch, seq_q, slots], a query sees only the
    keys that its slots name, and a negative id is an empty slot. With `dim_v`, `v` is None, and
    the values are K's first `dim_v` columns.

    Returns the output; with `return_attn_probs`, also the LSE, [batch, heads, seq_q], and a tensor
    that is 1 where dropout kept a score and -1 where it did not, or empty without dropout.
    `return_key_weights` adds a last result, [batch, seq_q, heads_k, slots]: each slot's
    probability, summed over the heads that share its key. It has no gradient.
    """
    v, v_in_k = values_of(k, v, dim_v, key_ids)
    if not q.ndim == k.ndim == v.ndim == 4:
        require_axes("batch, seq, heads, dim", q=q, k=k, v=v)
    if (
        not (dropout_p or softcap or return_attn_probs or return_key_weights or v_in_k)
        and key_ids is None
        and alibi_slopes is sinks is bias is mask is block_mask is block_size is key_ranges is None
        and window_size[0] < 0
        and window_size[1] < 0
        and (out := plain.attend(q, k, v, False, causal, softmax_scale)) is not None
    ):
        return out
    problem = make_problem(
        q, k, v, dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, sinks, bias
    )
    problem, storage = with_masks(problem, (), mask, block_mask, block_size, key_ranges)
    storage = with_keys(problem, storage, key_ids, v_in_k)
    o, lse, *weights = attend(problem, storage, return_key_weights)
    if return_attn_probs:
        return o, lse, _dropout_signs(problem, storage), *weights
    return (o, *weights) if weights else o


def flash_attn_varlen_func(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor | None,
    cu_seqlens_q: torch.Tensor,
    cu_seqlens_k: torch.Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: torch.Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: torch.Tensor | None = None,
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
    """flash_attn_func over packed [rows, heads, dim] tensors: sequence s starts at cu_seqlens[s].

    With `block_table`, [sequences, most pages], K and V are [pages, page rows, heads, dim].

    `bias` and `mask` broadcast to [sequences, heads, max_seqlen_q, max_seqlen_k]. `key_ranges`
    follows the rows of K, and counts queries within their sequence. The LSE is [heads, rows].
    `key_ids`, [rows, heads_k, slots] or [rows, slots], counts keys within their sequence.
    """
    if cu_seqlens_q is None or cu_seqlens_k is None:
        raise ValueError("isograd: cu_seqlens_q and cu_seqlens_k must be tensors, not None")
    require_axes("rows, heads, dim", q=q)
    v, v_in_k = values_of(k, v, dim_v, key_ids)
    storage: StorageFields
    if block_table is None:
        require_axes("rows, heads, dim", k=k, v=v)
        k, v, storage, offsets_k = k[None], v[None], (), cu_seqlens_k
    else:
        require_axes("pages, page rows, heads, dim", k=k, v=v)
        storage, offsets_k = Storage(seqlens_k=cu_seqlens_k.diff(), page_table=block_table), None
    longest = [int(n) if isinstance(n, torch.Tensor) else n for n in (max_seqlen_q, max_seqlen_k)]
    options = (dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, sinks, bias)
    problem = make_problem(
        q[None], k, v, *options, cu_seqlens=(cu_seqlens_q, offsets_k), max_seqlens=longest
    )
    problem, storage = with_masks(problem, storage, mask, block_mask, block_size, key_ranges)
    storage = with_keys(problem, storage, key_ids, v_in_k)
    o, lse, *weights = attend(problem, storage, return_key_weights)
    o, weights = o.squeeze(0), [tensor.squeeze(0) for tensor in weights]
    if return_attn_probs:
        return o, lse.squeeze(0), _dropout_signs(problem, storage), *weights
    return (o, *weights) if weights else o


def _unpack(name: str, packed: torch.Tensor, rows: str) -> tuple[torch.Tensor, ...]:
    """The letters of the name are the parts."""
    require_axes(f"{rows}, {len(name)}, heads, dim", **{name: packed})
    if packed.shape[-3] != len(name):
        raise ValueError(f"isograd: {name} packs {packed.shape[-3]} tensors; expected {len(name)}")
    return tuple(packed.unbind(-3))


def flash_attn_qkvpacked_func(
    qkv: torch.Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: torch.Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    **keywords: Any,
) -> Any:
    """flash_attn_func on [batch, seq, 3, heads, dim]."""
    q, k, v = _unpack("qkv", qkv, "batch, seq")
    options = (dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, deterministic)
    return flash_attn_func(q, k, v, *options, return_attn_probs, **keywords)


def flash_attn_kvpacked_func(
    q: torch.Tensor,
    kv: torch.Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: torch.Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    **keywords: Any,
) -> Any:
    """flash_attn_func, with K and V in [batch, seq, 2, heads, dim]."""
    k, v = _unpack("kv", kv, "batch, seq")
    options = (dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, deterministic)
    return flash_attn_func(q, k, v, *options, return_attn_probs, **keywords)


def flash_attn_varlen_qkvpacked_func(
    qkv: torch.Tensor,
    cu_seqlens: torch.Tensor,
    max_seqlen: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: torch.Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    **keywords: Any,
) -> Any:
    """flash_attn_varlen_func on [rows, 3, heads, dim]."""
    q, k, v = _unpack("qkv", qkv, "rows")
    inputs = (q, k, v, cu_seqlens, cu_seqlens, max_seqlen, max_seqlen)
    options = (dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, deterministic)
    return flash_attn_varlen_func(*inputs + options, return_attn_probs, **keywords)


def flash_attn_varlen_kvpacked_func(
    q: torch.Tensor,
    kv: torch.Tensor,
    cu_seqlens_q: torch.Tensor,
    cu_seqlens_k: torch.Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: torch.Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    **keywords: Any,
) -> Any:
    """flash_attn_varlen_func, with K and V in [rows, 2, heads, dim]."""
    k, v = _unpack("kv", kv, "rows")
    inputs = (q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k)
    options = (dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, deterministic)
    return flash_attn_varlen_func(*inputs + options, return_attn_probs, **keywords)
