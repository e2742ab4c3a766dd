"""transformers' mask interface. Common masks are described, and only the others are written out."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import torch
from transformers import masking_utils
from transformers.masking_utils import bidirectional_mask_function, causal_mask_function, sdpa_mask

from .transformers_band import Band, Documents, add_padding, documents_from, if_any, moved

MaskFunction = Callable[..., Any]

# Models and the compiler ask for these. One that is missing here only costs time, and later
# releases of PyTorch lack some.
_PROPERTIES = (
    "shape ndim dtype device layout is_cuda is_cpu is_meta is_sparse is_nested is_quantized "
    "is_mkldnn is_leaf requires_grad grad grad_fn names _base _version"
)
_METHODS = (
    "size dim numel stride storage_offset is_floating_point is_complex element_size get_device "
    "is_contiguous is_conj is_neg is_inference untyped_storage _is_view"
)
_READ_NO_ELEMENT = (
    *(getattr(torch.Tensor, n).__get__ for n in _PROPERTIES.split() if hasattr(torch.Tensor, n)),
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
    sizes: tuple[int, ...]  # its shape, without the way through __torch_function__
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
            target = function(probe, *written(arguments[1:]), **options)
            if (target.dtype, target.device) == (mask.dtype, mask.device) and "copy" not in options:
                return mask
            if target.is_floating_point():
                band = moved(mask.band, target.device)
                return _as_mask(band, mask.sizes, target.dtype, target.device)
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
    mask.band, mask.sizes, mask.written = band, tuple(shape), None
    return mask


def tag_mask_functions() -> None:
    """Let a function of `and_masks` show its parts. The compiler cannot look into a closure."""
    join = masking_utils.and_masks

    @wraps(join)
    def and_masks(*parts: MaskFunction) -> Any:
        joined = join(*parts)
        joined.isograd_parts = parts
        return joined

    masking_utils.and_masks = and_masks


_JOINED = masking_utils.and_masks().__code__
_KINDS = {
    "causal": causal_mask_function.__code__,
    "both ways": bidirectional_mask_function.__code__,
    "window": masking_utils.sliding_window_overlay(1).__code__,
    "window both ways": masking_utils.sliding_window_bidirectional_overlay(1).__code__,
    "documents": masking_utils.packed_sequence_mask_function(None).__code__,
}


def _parts_of(function: MaskFunction) -> list[tuple[str, MaskFunction]]:
    """Each function that has to allow a score, and its kind."""
    code = getattr(function, "__code__", None)
    parts = getattr(function, "isograd_parts", None) if code is _JOINED else None
    if parts is not None:
        return [found for part in parts for found in _parts_of(part)]
    kinds = [kind for kind, known in _KINDS.items() if code is known]
    return [(kinds[0] if kinds else "unknown", function)]


def _documents_of(same: MaskFunction, batch: int, tokens: int, device: Any) -> Documents:
    """transformers' documents are runs, so each starts where a token does not see the last one."""
    rows, places = torch.arange(batch, device=device), torch.arange(tokens, device=device)
    continues = same(rows[:, None], None, places[None], (places[None] - 1).clamp(min=0))
    return documents_from((~continues).cumsum(1))


def _describe(
    function: MaskFunction,
    size: int | None,
    shape: Sequence[int],
    first_query: int | torch.Tensor,
    device: Any,
) -> Band | None:
    """None for a mask that is no band. `first_query` counts from the first key."""
    batch, _, queries, keys = shape
    parts = _parts_of(function)
    kinds = [kind for kind, _ in parts]
    if kinds == ["both ways"]:
        return Band()
    # A static cache ends in unused keys, and may keep its place on the device.
    end, filled = first_query + queries, None
    if isinstance(end, torch.Tensor):
        filled = end.reshape(())
    elif end > keys or end < queries:
        return None
    elif end < keys:
        filled = torch.full((), end, device=device)
    if kinds == ["window both ways", "both ways"] and size is not None and filled is None:
        return Band(False, (size, size))
    documents = None
    if kinds[-1] == "documents" and filled is None and queries == keys:
        kinds, documents = kinds[:-1], _documents_of(parts[-1][1], batch, keys, device)
    if kinds == ["causal"]:
        return Band(True, (-1, 0), documents=documents, filled=filled)
    if kinds == ["window", "causal"] and size is not None:
        return Band(True, (size - 1, 0), documents=documents, filled=filled)
    return None


def make_mask(
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: int | torch.Tensor = 0,
    kv_offset: int = 0,
    mask_function: MaskFunction = causal_mask_function,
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
    """It is never None, which would leave a layer to guess whether it is causal, and its window."""
    shape = (batch_size, 1, q_length, kv_length)
    dtype = dtype if dtype.is_floating_point else torch.float32
    # Otherwise the model brought a function or a tensor of its own.
    if not use_vmap and (attention_mask is None or attention_mask.ndim == 2):
        band = _describe(mask_function, local_size, shape, q_offset - kv_offset, device)
        if band is not None:
            padding = None if attention_mask is None else attention_mask.bool()
            add_padding(band, padding, shape, kv_offset, device)
            return _as_mask(band, shape, dtype, device)

    sizes = (batch_size, q_length, kv_length, q_offset, kv_offset)
    options = {"allow_is_causal_skip": False, "use_vmap": use_vmap, "device": device}
    visible = sdpa_mask(*sizes, mask_function, attention_mask, **options, **kwargs)
    is_square = attention_mask is not None and attention_mask.shape == (batch_size, q_length)
    chunked = local_size is not None and local_size == getattr(config, "attention_chunk_size", None)
    in_chunks = chunked and local_size is not None and kv_length > local_size
    # Without padding or a function of the model's own, each query sees at least itself.
    may_be_blind = attention_mask is not None or use_vmap
    blind = if_any(~visible[:, 0].any(-1)) if may_be_blind else None
    used = attention_mask if is_square else None
    band = Band(visible=visible, used=used, blind=blind, chunked=in_chunks)
    return _as_mask(band, shape, dtype, device)
