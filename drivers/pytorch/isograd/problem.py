"""Puts the arguments that the attention functions share in the library's terms, and runs them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch._functorch import config as compiler_config
from torch.utils.checkpoint import checkpoint

from . import attention_ops, sharded
from .attention_ops import Problem, Storage, StorageFields
from .library import autocast, wide_type

_I32 = torch.iinfo(torch.int32)


def require_axes(names: str, **tensors: torch.Tensor) -> None:
    for name, tensor in tensors.items():
        if tensor.ndim != names.count(",") + 1:
            raise ValueError(f"isograd: {name} has {tensor.ndim} axes; expected [{names}]")


def _with_four_axes(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor.ndim >= 4 else tensor[(None,) * (4 - tensor.ndim)]


def _broadcast_bias(bias: torch.Tensor, q: torch.Tensor, keys: int) -> torch.Tensor:
    if not bias.is_floating_point():
        raise ValueError(f"isograd: bias is {bias.dtype}; expected floats, with -inf to hide a key")
    bias = _with_four_axes(bias if bias.dtype == q.dtype else bias.to(wide_type(q)))
    return bias.expand(*bias.shape[:-1], keys) if bias.shape[-1] == 1 else bias


def compiler_may_recompute() -> bool:
    """To save memory, the compiler may then draw a seed again in the backward."""
    return bool(
        compiler_config.activation_memory_budget < 1 or compiler_config.aggressive_recomputation
    )


def _new_seed(q: torch.Tensor) -> torch.Tensor:
    """From PyTorch's generator, which serves manual_seed, checkpointing and graph replays."""
    if torch.compiler.is_dynamo_compiling() and compiler_may_recompute():
        # Only inside a checkpoint does the compiler first restore the generator, and only for an
        # op that it leaves whole.
        return checkpoint(attention_ops.seed, sharded.local(q.detach()), use_reentrant=False)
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
    seq_axis: int = 1,
) -> Problem:
    """Convert FlashAttention's arguments, by steps that autograd follows."""
    if torch._C._is_any_autocast_enabled():
        q, k, v = autocast(q), autocast(k), autocast(v)
    if softmax_scale == 0:  # which the library takes for the default
        q = q * 0
    if sinks is not None:
        sinks = sinks.to(wide_type(q))
    max_q, max_k = max_seqlens
    if bias is not None:
        bias = _broadcast_bias(bias, q, max_k or k.shape[seq_axis])
    if alibi_slopes is not None:
        if alibi_slopes.requires_grad and torch.is_grad_enabled():
            raise NotImplementedError(
                "isograd: alibi_slopes get no gradient; detach them, or learn them through `bias`"
            )
        alibi_slopes = alibi_slopes.to(wide_type(q))
        alibi_slopes = alibi_slopes[None] if alibi_slopes.ndim == 1 else alibi_slopes
    rng = _new_seed(q) if dropout_p else None
    left, right = window_size.tolist() if isinstance(window_size, torch.Tensor) else window_size
    window = (-1 if left < 0 else left, 0 if causal else -1 if right < 0 else right)
    cu_q, cu_k = cu_seqlens
    tensors = (q, k, v, sinks, bias, alibi_slopes, visible, cu_q, cu_k, rng)
    softcap = 0.0 if softcap < 0 else softcap
    return Problem(*tensors, max_q, max_k, *window, softmax_scale or 0.0, softcap, dropout_p)


def _require_boolean(name: str, mask: Any) -> torch.Tensor:
    if not isinstance(mask, torch.Tensor) or mask.dtype not in (torch.bool, torch.uint8):
        kind = mask.dtype if isinstance(mask, torch.Tensor) else f"a {type(mask).__name__}"
        raise ValueError(f"isograd: {name} is {kind}; expected a tensor of bools, True where seen")
    return _with_four_axes(mask)


def with_masks(
    problem: Problem,
    storage: StorageFields,
    mask: torch.Tensor | None,
    block_mask: torch.Tensor | None,
    block_size: int | Sequence[int] | None,
    key_ranges: torch.Tensor | None,
) -> tuple[Problem, StorageFields]:
    if (block_mask is None) != (block_size is None):
        raise ValueError("isograd: block_mask and block_size need each other")
    if mask is not None:
        if block_mask is not None:
            raise ValueError("isograd: a call takes a boolean mask or a block_mask, but not both")
        problem = problem._replace(visible=_require_boolean("mask", mask))
    elif block_size is not None:
        block_q, block_k = block_size if isinstance(block_size, Sequence) else (block_size,) * 2
        if block_q < 1 or block_k < 1:
            raise ValueError(f"isograd: block_size is {block_size}; expected 1 or more")
        problem = problem._replace(visible=_require_boolean("block_mask", block_mask))
        storage = Storage(*storage)._replace(block_q=block_q, block_k=block_k)
    if key_ranges is not None:
        if key_ranges.dtype == torch.int64:
            key_ranges = key_ranges.clamp(_I32.min, _I32.max).int()
        storage = Storage(*storage)._replace(key_ranges=_with_four_axes(key_ranges))
    return problem, storage


def attend(
    problem: Problem, storage: StorageFields, with_weights: bool = False
) -> tuple[torch.Tensor, ...]:
    """Give O and the LSE, and the key weights if they are asked for."""
    if type(problem.q) is not torch.Tensor and sharded.is_sharded(problem.q):
        return sharded.attend(problem, Storage(*storage), with_weights)
    run = attention_ops.run_with_weights if with_weights else attention_ops.run_forward
    return run(*problem, *storage)  # type: ignore[no-any-return]


def document_ranges(documents: torch.Tensor) -> torch.Tensor:
    """The `key_ranges` under which a token sees only its own document.

    `documents`, [seq] or [batch, seq], numbers the tokens, and a document is a run of one number.
    Nothing is read back from the device.
    """
    if documents.ndim not in (1, 2):
        raise ValueError(f"isograd: documents has {documents.ndim} axes; expected [batch, seq]")
    runs = (documents != documents.roll(1, -1)).cumsum(-1)
    bounds = [torch.searchsorted(runs, runs, out_int32=True, right=end) for end in (False, True)]
    return _with_four_axes(torch.stack(bounds, -1).unsqueeze(-3))
