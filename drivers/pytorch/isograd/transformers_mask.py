"""transformers' mask interface. Common masks are described, and only the others are written out."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from transformers.masking_utils import causal_mask_function, prepare_padding_mask, sdpa_mask
from transformers.utils.import_utils import is_tracing


@dataclass(frozen=True)
class Mask:
    """A band that ends at the last key, less padding or other documents.

    It is never None, even for a plain causal mask: a model that does its own attention would take
    that to hide nothing, and a layer need not be told its window in any other way.
    """

    causal: bool
    window: tuple[int, int]
    keys: torch.Tensor | None = None  # bool [batch, 1, 1, seq_k]
    documents: torch.Tensor | None = None  # [batch, seq]: equal within a document
    may_be_packed: bool = False

    # generate() gives a finished mask back to transformers, which must not take it for padding.
    ndim: ClassVar[int] = 4


def _documents_of(mask_function: Callable[..., Any]) -> torch.Tensor | None:
    """The tensor in `and_masks(..., packed_sequence_mask_function(tensor))`."""
    if mask_function.__name__ != "and_mask":
        return None
    last = inspect.getclosurevars(mask_function).nonlocals["mask_functions"][-1]
    return inspect.getclosurevars(last).nonlocals.get("packed_sequence_mask")


def _used_keys(padding: torch.Tensor | None, count: int, first: int) -> torch.Tensor | None:
    if padding is None:
        return None
    keys = prepare_padding_mask(padding, count, first)[:, None, None, first : first + count]
    return keys if is_tracing(keys) or not keys.all() else None


def make_mask(
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: int | torch.Tensor = 0,
    kv_offset: int = 0,
    mask_function: Callable[..., Any] = causal_mask_function,
    attention_mask: torch.Tensor | Mask | None = None,
    local_size: int | None = None,
    allow_is_causal_skip: bool = True,
    allow_is_bidirectional_skip: bool = False,
    use_vmap: bool = False,
    config: Any = None,
    **kwargs: Any,
) -> Mask | torch.Tensor:
    """A Mask, or else a bool tensor, [batch, 1, q_length, kv_length].

    The two `allow` flags are transformers' word that `mask_function` is of the plain kind.
    """
    if isinstance(attention_mask, Mask):
        return attention_mask
    # A static cache ends in unused keys, or keeps its place on the device.
    aligned = not isinstance(q_offset, torch.Tensor) and (
        q_offset + q_length == kv_offset + kv_length
    )
    chunked = local_size is not None and local_size == getattr(config, "attention_chunk_size", None)
    if allow_is_bidirectional_skip and (aligned or local_size is None):
        side = -1 if local_size is None else local_size
        return Mask(False, (side, side), _used_keys(attention_mask, kv_length, kv_offset))
    if aligned and not chunked and not use_vmap:
        window = (-1 if local_size is None else local_size - 1, 0)
        if allow_is_causal_skip:
            keys = _used_keys(attention_mask, kv_length, kv_offset)
            whole = attention_mask is None and q_length == kv_length
            return Mask(True, window, keys, may_be_packed=whole)
        if not is_tracing() and (documents := _documents_of(mask_function)) is not None:
            return Mask(True, window, documents=documents)
    sizes = (batch_size, q_length, kv_length, q_offset, kv_offset)
    return sdpa_mask(
        *sizes,
        mask_function,
        attention_mask,
        allow_is_causal_skip=False,
        use_vmap=use_vmap,
        **kwargs,
    )
