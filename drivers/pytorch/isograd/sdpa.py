"""PyTorch's scaled_dot_product_attention."""

from collections.abc import Sequence

import torch

from . import plain
from .attention_ops import HEADS_FIRST
from .problem import attend, make_problem, with_masks
from .topk import values_of, with_keys

_TOP_LEFT, _BOTTOM_RIGHT = (HEADS_FIRST, True), (HEADS_FIRST, False)
_NO_WINDOW = (-1, -1)


def _heads_of(tensor: torch.Tensor) -> int:
    return tensor.shape[-3] if tensor.ndim > 2 else 1


def _fold(tensor: torch.Tensor | None, leading: Sequence[int]) -> torch.Tensor | None:
    """Join the axes before the heads into one batch. What the whole batch shares stays one."""
    if tensor is None or len(leading) < 2 or tensor.ndim <= 3:
        return tensor
    if all(size == 1 for size in tensor.shape[:-3]):
        return tensor.reshape(tensor.shape[-3:])
    return tensor.expand(*leading, -1, -1, -1).flatten(0, -4)


def _broadcast(
    tensors: Sequence[torch.Tensor], enable_gqa: bool
) -> tuple[list[torch.Tensor], tuple[int, ...]]:
    """Give Q, K and V four axes each. The shape is that of the output, less its last two axes."""
    for name, tensor in zip(("query", "key", "value"), tensors, strict=True):
        if tensor.is_nested:
            raise NotImplementedError("isograd: for nested tensors, use flash_attn_varlen_func")
        if tensor.ndim < 2:
            raise ValueError(f"isograd: {name} has {tensor.ndim} axes; expected [..., seq, dim]")
    counts = [_heads_of(tensor) for tensor in tensors]
    heads = counts[0] if enable_gqa or counts[0] != 1 else max(counts)
    if any(n not in (1, heads) and (not enable_gqa or n == 0 or heads % n) for n in counts):
        rule = "divisors of the first" if enable_gqa else "equal numbers, or enable_gqa=True"
        raise ValueError(f"isograd: query, key and value have {counts} heads; expected {rule}")
    leading = torch.broadcast_shapes(*(tensor.shape[:-3] for tensor in tensors))
    heads_k = counts[1] if counts[1] == counts[2] else heads
    results = []
    for tensor, count, wanted in zip(tensors, counts, (heads, heads_k, heads_k), strict=True):
        if count not in (1, wanted):
            tensor = tensor.repeat_interleave(wanted // count, -3)
        tensor = tensor.expand(*leading, wanted, -1, -1)
        results.append(tensor.flatten(0, -4) if leading else tensor[None])
    has_heads = any(tensor.ndim > 2 for tensor in tensors)
    return results, (*leading, heads) if has_heads else ()


def scaled_dot_product_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor | None,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    *,
    window_size: Sequence[int] = _NO_WINDOW,
    softcap: float = 0.0,
    sinks: torch.Tensor | None = None,
    block_mask: torch.Tensor | None = None,
    block_size: int | Sequence[int] | None = None,
    key_ranges: torch.Tensor | None = None,
    key_ids: torch.Tensor | None = None,
    dim_v: int | None = None,
) -> torch.Tensor:
    """Attention over [..., heads, seq, dim] tensors, with masks aligned top-left.

    `attn_mask` is boolean, or is added to the scores and gets a gradient, or is a causal bias of
    torch.nn.attention.bias. The keywords after PyTorch's are those of flash_attn_func, but
    `key_ids` broadcasts to [..., heads_k, seq_q, slots].
    """
    value, v_in_k = values_of(key, value, dim_v, key_ids)
    storage, mask, bias, shape = _TOP_LEFT, None, None, None
    if attn_mask is None:
        pass
    elif type(attn_mask).__name__ == "CausalBias":  # Importing its class would load the compiler.
        is_causal = True
        storage = _BOTTOM_RIGHT if attn_mask.variant.name == "LOWER_RIGHT" else _TOP_LEFT
    elif attn_mask.dtype == torch.bool:
        mask = attn_mask
    else:
        bias = attn_mask

    is_usual = query.ndim == key.ndim == value.ndim == 4 and not query.is_nested
    if is_usual:
        q, k, v = query.shape, key.shape, value.shape
        is_usual = q[0] == k[0] == v[0] and k[1] == v[1] and (enable_gqa or q[1] == k[1])
    if (
        is_usual
        and not (dropout_p or softcap or v_in_k)
        and attn_mask is sinks is block_mask is block_size is key_ranges is key_ids is None
        and window_size is _NO_WINDOW
        and (out := plain.attend(query, key, value, True, is_causal, scale)) is not None
    ):
        return out
    if not is_usual:
        (query, key, value), shape = _broadcast((query, key, value), enable_gqa)
        mask, bias, block_mask, key_ranges, key_ids = (
            _fold(tensor, shape[:-1]) for tensor in (mask, bias, block_mask, key_ranges, key_ids)
        )
    options = (dropout_p, scale, is_causal, window_size, softcap, None, sinks, bias)
    problem = make_problem(query, key, value, *options, seq_axis=2)
    problem, fields = with_masks(problem, storage, mask, block_mask, block_size, key_ranges)
    out, _ = attend(problem, with_keys(problem, fields, key_ids, v_in_k))
    return out if shape is None else out.view(*shape, *out.shape[2:])
