"""transformers' mask interface. Common masks are described, and only the others are written out."""

import inspect
from collections.abc import Callable, Sequence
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
    blind: torch.Tensor | None = None  # bool [batch, seq_q or 1]: the query sees no key
    chunked: bool = False  # into blocks that are counted from the start of a row

    def hides_nothing(self) -> bool:
        limited = self.causal or self.window != (-1, -1)
        return not limited and self.visible is None and self.documents is None

    def to(self, device: torch.device) -> "Band":
        tensors = (self.visible, self.documents, self.used, self.blind)
        visible, documents, used, blind = (None if t is None else t.to(device) for t in tensors)
        return Band(self.causal, self.window, visible, documents, used, blind, self.chunked)

    def additive(self, shape: Sequence[int], dtype: torch.dtype, device: Any) -> torch.Tensor:
        """The mask of eager attention: 0 where a key is seen, and the least number elsewhere."""
        queries, keys = shape[2:]
        places = torch.arange(keys - queries, keys, device=device)
        ahead = torch.arange(keys, device=device) - places[:, None]
        left, right = self.window[0], 0 if self.causal else self.window[1]
        seen = ((ahead >= -left) | (left < 0)) & ((ahead <= right) | (right < 0))
        if self.visible is not None:
            seen = seen & self.visible
        if self.documents is not None:
            seen = seen & same_document(self.documents)
        zeros = torch.zeros(shape, dtype=dtype, device=device)
        return zeros.masked_fill(~seen, torch.finfo(dtype).min)


def same_document(documents: torch.Tensor) -> torch.Tensor:
    return documents[:, None, :, None] == documents[:, None, None, :]


# Models and the compiler ask for these. One that is missing here only costs time.
_PROPERTIES = (
    "shape ndim dtype device layout is_cuda is_cpu is_meta is_sparse is_nested is_quantized "
    "is_mkldnn is_leaf requires_grad grad grad_fn names _base _version"
)
_METHODS = (
    "size dim numel stride storage_offset is_floating_point is_complex element_size get_device "
    "is_contiguous is_conj is_neg is_inference untyped_storage _is_view"
)
_READ_NO_ELEMENT = (
    *(getattr(torch.Tensor, name).__get__ for name in _PROPERTIES.split()),
    *(getattr(torch.Tensor, name) for name in _METHODS.split()),
    torch.Tensor.requires_grad.__set__,
    torch.is_floating_point,
    torch.is_complex,
)
# Checkpointing, FSDP and device maps call these only to hand a mask on.
_HAND_ON = (torch.Tensor.to, torch.Tensor.detach)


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
            self.written = self.band.additive(self.shape, self.dtype, self.device)
        return self.written

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        options = options or {}
        if function in _READ_NO_ELEMENT:
            with torch._C.DisableTorchFunctionSubclass():
                return function(*arguments, **options)
        if function in _HAND_ON and isinstance(mask := arguments[0], Mask) and mask.written is None:
            probe = torch.empty(0, dtype=mask.dtype, device=mask.device)
            moved = function(probe, *written(arguments[1:]), **options)
            if (moved.dtype, moved.device) == (mask.dtype, mask.device) and "copy" not in options:
                return mask
            if moved.is_floating_point():
                return _as_mask(mask.band.to(moved.device), mask.shape, moved.dtype, moved.device)
        return function(*written(arguments), **{k: written(v) for k, v in options.items()})


def written(value: Any) -> Any:
    """The value, with a plain tensor in place of each Mask."""
    if type(value) in (list, tuple):
        return type(value)([written(item) for item in value])
    return value.write_out() if isinstance(value, Mask) else value


def _as_mask(band: Band, shape: Sequence[int], dtype: torch.dtype, device: Any) -> torch.Tensor:
    # Whatever got at the elements without __torch_function__ would find NaN, and not a wrong mask.
    elements = torch.full((), torch.nan, dtype=dtype, device=device).expand(shape)
    if not torch.compiler.is_dynamo_compiling() and type(elements) is not torch.Tensor:
        return band.additive(shape, dtype, device)  # A tracer's tensor cannot change its class.
    mask = elements.as_subclass(Mask)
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


def _if_any(blind: torch.Tensor) -> torch.Tensor | None:
    return blind if is_tracing(blind) or blind.any() else None


def _blind_queries(used: torch.Tensor, window: tuple[int, int], queries: int) -> torch.Tensor:
    """Those whose window holds only padding."""
    if window == (-1, -1):
        return ~used.any(1, keepdim=True)
    keys, (left, right) = used.shape[1], window
    before = torch.nn.functional.pad(used.cumsum(1), (1, 0))
    places = torch.arange(keys - queries, keys, device=used.device)
    first = (places - left).clamp(min=0) if left >= 0 else torch.zeros_like(places)
    return before[:, (places + right + 1).clamp(0, keys)] == before[:, first]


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
) -> torch.Tensor:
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
        window = None  # The model brought a function or a tensor of its own.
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
        band = Band(causal, window, documents=documents)
        if used is not None:
            blind = _if_any(_blind_queries(used, window, q_length))
            band = Band(causal, window, used[:, None, None], documents, used, blind)
        return _as_mask(band, shape, dtype, device)
    sizes = (batch_size, q_length, kv_length, q_offset, kv_offset)
    options = {"allow_is_causal_skip": False, "use_vmap": use_vmap, "device": device}
    visible = sdpa_mask(*sizes, mask_function, attention_mask, **options, **kwargs)
    is_square = attention_mask is not None and attention_mask.shape == (batch_size, q_length)
    in_chunks = chunked and local_size is not None and kv_length > local_size
    # Without padding or a function of the model's own, each query sees at least itself.
    may_be_blind = attention_mask is not None or use_vmap
    blind = _if_any(~visible[:, 0].any(-1)) if may_be_blind else None
    used = attention_mask if is_square else None
    band = Band(visible=visible, used=used, blind=blind, chunked=in_chunks)
    return _as_mask(band, shape, dtype, device)
