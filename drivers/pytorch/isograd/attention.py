"""FlashAttention-2's functions, with sinks and a bias."""

from collections.abc import Sequence
from typing import Any

import torch
from torch._functorch import config as compiler_config
from torch.utils.checkpoint import checkpoint

from . import attention_ops
from .attention_ops import Problem, wide_type


def _require_axes(names: str, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> None:
    for name, tensor in (("q", q), ("k", k), ("v", v)):
        if tensor.ndim != len(names.split()):
            raise ValueError(f"isograd: {name} has {tensor.ndim} axes; expected [{names}]")


def _autocast(tensor: torch.Tensor) -> torch.Tensor:
    kind = tensor.device.type
    eligible = tensor.is_floating_point() and tensor.dtype != torch.float64
    if eligible and kind in ("cpu", "cuda") and torch.is_autocast_enabled(kind):
        return tensor.to(torch.get_autocast_dtype(kind))
    return tensor


def _broadcast_bias(bias: torch.Tensor, q: torch.Tensor, keys: int) -> torch.Tensor:
    if not bias.is_floating_point():
        raise ValueError(f"isograd: bias is {bias.dtype}; expected floats, with -inf to hide a key")
    if bias.dtype != q.dtype:
        bias = bias.to(wide_type(q))
    bias = bias[(None,) * (4 - bias.ndim)]
    return bias.expand(*bias.shape[:-1], keys) if bias.shape[-1] == 1 else bias


def _new_seed(q: torch.Tensor) -> torch.Tensor:
    """From PyTorch's generator, which serves manual_seed, checkpointing and graph replays."""
    if torch.compiler.is_dynamo_compiling() and (
        compiler_config.activation_memory_budget < 1 or compiler_config.aggressive_recomputation
    ):
        # To save memory the compiler may draw again in the backward. Only inside a checkpoint
        # does it first restore the generator, and only for an op that it leaves whole.
        return checkpoint(attention_ops.seed, q.detach(), use_reentrant=False)
    return attention_ops.draw_seed(q)


def make_problem(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    dropout_p: float,
    softmax_scale: float | None,
    causal: bool,
    window_size: Sequence[int],
    softcap: float,
    alibi_slopes: torch.Tensor | None,
    sinks: torch.Tensor | None,
    bias: torch.Tensor | None,
    *,
    visible: torch.Tensor | None = None,
    cu_seqlens: Sequence[torch.Tensor | None] = (None, None),
    max_seqlens: Sequence[int] = (0, 0),
) -> Problem:
    """Put FlashAttention's arguments in the library's terms, by steps that autograd follows."""
    q, k, v = _autocast(q), _autocast(k), _autocast(v)
    if softmax_scale == 0:  # which the library takes for the default
        q = q * 0
    if sinks is not None:
        sinks = sinks.to(wide_type(q))
    max_q, max_k = (int(n) if isinstance(n, torch.Tensor) else n for n in max_seqlens)
    if bias is not None:
        bias = _broadcast_bias(bias, q, max_k or k.shape[1])
    if alibi_slopes is not None:
        if alibi_slopes.requires_grad and torch.is_grad_enabled():
            raise NotImplementedError(
                "isograd: alibi_slopes get no gradient; detach them, or learn them through `bias`"
            )
        alibi_slopes = alibi_slopes.to(wide_type(q))
        alibi_slopes = alibi_slopes[None] if alibi_slopes.ndim == 1 else alibi_slopes
    rng = _new_seed(q) if dropout_p else None
    left, right = window_size
    window = (max(left, -1), 0 if causal else max(right, -1))
    cu_q, cu_k = cu_seqlens
    tensors = (q, k, v, sinks, bias, alibi_slopes, visible, cu_q, cu_k, rng)
    softcap = 0.0 if softcap < 0 else softcap
    return Problem(*tensors, max_q, max_k, *window, softmax_scale or 0.0, softcap, dropout_p)


def _dropout_signs(problem: Problem) -> torch.Tensor:
    if not problem.dropout:
        return problem.q.new_empty(0)
    return attention_ops.dropout_mask(*problem).to(problem.q.dtype) * 2 - 1


def flash_attn_func(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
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
) -> Any:
    """Attention over [batch, seq, heads, dim] tensors. It is deterministic whatever the flag says.

    `sinks`, [heads], adds a logit with no value to each softmax. `bias` is added to the scores,
    and broadcasts to [batch, heads, seq_q, seq_k]. Both get gradients.

    Returns the output; with `return_attn_probs`, also the LSE, [batch, heads, seq_q], and a tensor
    that is 1 where dropout kept a score and -1 where it did not, or empty without dropout.
    """
    _require_axes("batch, seq, heads, dim", q, k, v)
    problem = make_problem(
        q, k, v, dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, sinks, bias
    )
    o, lse = attention_ops.forward(*problem)
    return (o, lse, _dropout_signs(problem)) if return_attn_probs else o


def flash_attn_varlen_func(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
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
) -> Any:
    """flash_attn_func over packed [rows, heads, dim] tensors: sequence s starts at cu_seqlens[s].

    `bias` broadcasts to [sequences, heads, max_seqlen_q, max_seqlen_k]. The LSE is [heads, rows].
    """
    if block_table is not None:
        raise NotImplementedError("isograd: block_table, a paged cache, is not supported")
    if cu_seqlens_q is None or cu_seqlens_k is None:
        raise ValueError("isograd: cu_seqlens_q and cu_seqlens_k must be tensors, not None")
    _require_axes("rows, heads, dim", q, k, v)
    options = (dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, sinks, bias)
    problem = make_problem(
        q[None],
        k[None],
        v[None],
        *options,
        cu_seqlens=(cu_seqlens_q, cu_seqlens_k),
        max_seqlens=(max_seqlen_q, max_seqlen_k),
    )
    o, lse = (result.squeeze(0) for result in attention_ops.forward(*problem))
    return (o, lse, _dropout_signs(problem)) if return_attn_probs else o
