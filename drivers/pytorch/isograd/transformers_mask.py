"""transformers' mask interface. Common masks are described, and only the others are written out."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from transformers.masking_utils import (
    bidirectional_mask_function,
    causal_mask_function,
    prepare_padding_mask,
    sdpa_mask,
)
from transformers.utils.import_utils import is_tracing


@dataclass(frozen=True)
class Band:
    """The keys that each query sees: a band that ends at the last key, less what else is hidden."""

    causal: bool = False
    window: tuple[int, int] = (-1, -1)
    visible: torch.Tensor | None = None  # bool [batch, 1, seq_q or 1, seq_k]
    documents: torch.Tensor | None = None  # [batch, seq]: equal within a document
    used: torch.Tensor | None = None  # bool [batch, seq_k]: not padding
    chunked: bool = False  # into blocks that are counted from the start of a row

    def hides_nothing(self) -> bool:
        limited = self.causal or self.window != (-1, -1)
        return not limited and self.visible is None and self.documents is None


def same_document(documents: torch.Tensor) -> torch.Tensor:
    return documents[:, None, :, None] == documents[:, None, None, :]


_PROPERTIES = (
    "shape ndim dtype device layout is_cuda is_cpu is_meta is_sparse is_nested is_quantized "
    "is_mkldnn is_leaf requires_grad grad grad_fn names _base _version"
)
_METHODS = "size dim numel stride storage_offset is_floating_point is_complex element_size"
_READ_NO_ELEMENT = (
    *(getattr(torch.Tensor, name).__get__ for name in _PROPERTIES.split()),
    *(getattr(torch.Tensor, name) for name in _METHODS.split()),
)
# Checkpointing, generation and device maps call these only to hand a mask on.
_MAY_KEEP = (torch.Tensor.to, torch.Tensor.detach)


class Mask(torch.Tensor):  # type: ignore[misc]  # torch is untyped for the linter
    """Eager attention's additive mask, [batch, 1, seq_q, seq_k], written out only if it is read.

    Most models only hand their mask to attention, which takes its `band`. Others slice it, extend
    it or add it to scores of their own, and those must find what they would under eager attention.
    """

    band: Band
    written: torch.Tensor | None

    def write_out(self) -> torch.Tensor:
        """The result is kept, since a model may change it in place."""
        if self.written is None:
            band, (queries, keys) = self.band, self.shape[2:]
            places = torch.arange(keys - queries, keys, device=self.device)
            ahead = torch.arange(keys, device=self.device) - places[:, None]
            left, right = band.window[0], 0 if band.causal else band.window[1]
            seen = ((ahead >= -left) | (left < 0)) & ((ahead <= right) | (right < 0))
            if band.visible is not None:
                seen = seen & band.visible
            if band.documents is not None:
                seen = seen & same_document(band.documents)
            zeros = torch.zeros(self.shape, dtype=self.dtype, device=self.device)
            self.written = zeros.masked_fill(~seen, torch.finfo(self.dtype).min)
        return self.written

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        options = options or {}
        if function in _READ_NO_ELEMENT:
            with torch._C.DisableTorchFunctionSubclass():
                return function(*arguments, **options)
        if function in _MAY_KEEP and isinstance(arguments[0], Mask):
            with torch._C.DisableTorchFunctionSubclass():
                probe = arguments[0].new_empty(0)
                moved = function(probe, *arguments[1:], **options)
            if (moved.dtype, moved.device) == (probe.dtype, probe.device) and "copy" not in options:
                return arguments[0]
        return function(*_written(arguments), **{k: _written(v) for k, v in options.items()})


def _written(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)([_written(item) for item in value])
    return value.write_out() if isinstance(value, Mask) else value


def _as_mask(band: Band, shape: tuple[int, ...], dtype: torch.dtype, device: Any) -> Mask:
    # Whatever got at the elements without __torch_function__ would find NaN, and not a wrong mask.
    mask: Mask = torch.full((), torch.nan, dtype=dtype, device=device).expand(shape).as_subclass(Mask)
    mask.band, mask.written = band, None
    return mask


def _documents_of(mask_function: Callable[..., Any]) -> torch.Tensor | None:
    """The tensor in `and_masks(..., packed_sequence_mask_function(tensor))`."""
    if getattr(mask_function, "__name__", None) != "and_mask":
        return None
    last = inspect.getclosurevars(mask_function).nonlocals["mask_functions"][-1]
    return inspect.getclosurevars(last).nonlocals.get("packed_sequence_mask")


def _used_keys(padding: torch.Tensor | None, count: int, first: int) -> torch.Tensor | None:
    if padding is None:
        return None
    keys = prepare_padding_mask(padding, count, first)[:, first : first + count].bool()
    return keys if is_tracing(keys) or not keys.all() else None


def make_mask(
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: int | torch.Tensor = 0,
    kv_offset: int = 0,
    mask_function: Callable[..., Any] = causal_mask_function,
    attention_mask: torch.Tensor | None = None,
    local_size: int | None = None,
    allow_is_causal_skip: bool = True,
    allow_is_bidirectional_skip: bool = False,
    use_vmap: bool = False,
    config: Any = None,
    dtype: torch.dtype = torch.float32,
    device: torch.device | str = "cpu",
    **kwargs: Any,
) -> Mask:
    """It is never None, which would leave a layer to guess whether it is causal, and its window.

    The two `allow` flags are transformers' word that a function with a `local_size` is a window.
    """
    shape = (batch_size, 1, q_length, kv_length)
    dtype = dtype if dtype.is_floating_point else torch.float32
    # A static cache ends in unused keys, or keeps its place on the device.
    aligned = not isinstance(q_offset, torch.Tensor) and (
        q_offset + q_length == kv_offset + kv_length
    )
    chunked = local_size is not None and local_size == getattr(config, "attention_chunk_size", None)
    causal, window, documents = True, None, None
    if use_vmap or (attention_mask is not None and attention_mask.ndim != 2):
        pass
    elif mask_function is bidirectional_mask_function:
        causal, window = False, (-1, -1)
    elif aligned and mask_function is causal_mask_function:
        window = (-1, 0)
    elif aligned and local_size is not None and allow_is_bidirectional_skip:
        causal, window = False, (local_size, local_size)
    elif aligned and not chunked:
        documents = None if is_tracing() else _documents_of(mask_function)
        if documents is not None or (local_size is not None and allow_is_causal_skip):
            window = (-1 if local_size is None else local_size - 1, 0)

    if window is not None:
        used = _used_keys(attention_mask, kv_length, kv_offset)
        visible = None if used is None else used[:, None, None]
        return _as_mask(Band(causal, window, visible, documents, used), shape, dtype, device)
    sizes = (batch_size, q_length, kv_length, q_offset, kv_offset)
    options = {"allow_is_causal_skip": False, "use_vmap": use_vmap, "device": device}
    visible = sdpa_mask(*sizes, mask_function, attention_mask, **options, **kwargs)
    is_square = attention_mask is not None and attention_mask.shape == (batch_size, q_length)
    in_chunks = chunked and local_size is not None and kv_length > local_size
    band = Band(visible=visible, used=attention_mask if is_square else None, chunked=in_chunks)
    return _as_mask(band, shape, dtype, device)
