"""transformers' attention interface."""

from typing import Any

import torch
from transformers.utils.import_utils import is_tracing

from . import attention_ops
from .attention import make_problem
from .transformers_host import Host, host_of, refusal
from .transformers_mask import Band, Mask, same_document, written
from .transformers_packing import documents_at, find_documents, offsets_of, require_parted


def _refuse_unsupported(host: Host, mask: object, kwargs: dict[str, Any]) -> None:
    names = [name for name in host.refused_arguments if kwargs.get(name) is not None]
    if kwargs.get("output_attentions"):
        names.append("output_attentions")
    if mask is not None and not (isinstance(mask, torch.Tensor) and mask.ndim == 4):
        names.append("an attention_mask that is not 4-D, from a model without the mask interface")
    if names:
        raise refusal(host.model, f"its attention gets what is not supported: {', '.join(names)}")


def _band_of(mask: torch.Tensor | None, q: torch.Tensor, k: torch.Tensor) -> Band | None:
    """The description of a mask that the model has not touched, and that fits these tensors."""
    if not isinstance(mask, Mask) or mask.written is not None:
        return None
    fits = mask.shape[2] == q.shape[1] and mask.shape[3] == k.shape[1]
    return mask.band if fits or mask.band.hides_nothing() else None


def _require_fit(host: Host, mask: torch.Tensor, q: torch.Tensor, k: torch.Tensor) -> None:
    scores = (q.shape[0], q.shape[2], q.shape[1], k.shape[1])
    if any(size != 1 and size != full for size, full in zip(mask.shape, scores, strict=True)):
        raise refusal(
            host.model, f"its mask, {tuple(mask.shape)}, does not fit its scores, {scores}"
        )


def _fill_blind(out: torch.Tensor, value: torch.Tensor, blind: torch.Tensor) -> torch.Tensor:
    """Eager's finite mask spreads a query that sees only padding evenly over every key.

    The library gives it zeros. That would show in a model that pools or convolves padded tokens.
    """
    mean = value.mean(2).repeat_interleave(out.shape[2] // value.shape[1], 1)
    return torch.where(blind[:, :, None, None], mean[:, None].to(out.dtype), out)


def attention_forward(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    is_causal: bool | None = None,
    s_aux: torch.Tensor | None = None,
    position_bias: torch.Tensor | None = None,
    **kwargs: Any,
) -> tuple[torch.Tensor, None]:
    """Attend over [batch, heads, seq, dim] tensors, and return [batch, seq, heads, dim].

    As in eager attention, a mask says all. `is_causal` and `sliding_window` count only
    without one, and in a model that leans on them.
    """
    host = host_of(module)
    _refuse_unsupported(host, attention_mask, kwargs)
    if not query.ndim == key.ndim == value.ndim == 4:
        raise refusal(host.model, "its attention gets tensors that are not 4-D")
    q, k, v = (tensor.transpose(1, 2) for tensor in (query, key, value))
    default = getattr(module, "is_causal", not host.mask_says_all)
    causal = bool(default if is_causal is None else is_causal)
    band = _band_of(attention_mask, q, k)
    if attention_mask is None and host.mask_says_all:
        if causal and q.shape[1] > 1:
            cause = "a causal layer got no mask, which eager attention takes to hide nothing"
            raise refusal(host.model, cause, "Pass an attention_mask")
        band = Band()
    elif attention_mask is None:
        side = -1 if sliding_window is None else sliding_window - 1
        band = Band(causal, (side, side))
    causal = causal if band is None else band.causal or causal
    documents, by_offsets = find_documents(host, band, causal, q, k, kwargs)

    bias = position_bias
    if band is None:
        mask = written(attention_mask)
        _require_fit(host, mask, q, k)
        require_parted(host, mask, documents, by_offsets, q, kwargs)
        if mask.dtype == torch.bool:
            band = Band(visible=mask.expand(-1, -1, -1, k.shape[1]))
        else:
            band, bias = Band(), mask if bias is None else bias + mask
    visible = band.visible

    offsets, longest = (None, None), (None, None)
    # Packed sequences have no place for a tensor that is indexed by the batch's rows.
    can_pack = bias is None and visible is None
    if by_offsets and can_pack:
        offsets = (kwargs["cu_seq_lens_q"], kwargs.get("cu_seq_lens_k"))
        longest = (kwargs.get("max_length_q"), kwargs.get("max_length_k"))
    elif by_offsets:
        if q.shape[1] != k.shape[1]:
            raise refusal(host.model, "cu_seq_lens with a mask and a cache is not supported")
        documents = documents_at(kwargs["cu_seq_lens_q"], q)
    if documents is not None:
        if can_pack and not is_tracing(documents):
            offsets = (offsets_of(documents),) * 2
        else:
            together = same_document(documents)
            visible = together if visible is None else visible & together

    shape = (*q.shape[:3], v.shape[3])
    max_seqlens = (0, 0)
    if offsets[0] is not None:
        max_seqlens = (longest[0] or q.shape[1], longest[1] or k.shape[1])
        q, k, v = (tensor.flatten(0, 1)[None] for tensor in (q, k, v))
    options = (dropout, scaling, band.causal, band.window, softcap or 0.0, None, s_aux, bias)
    try:
        problem = make_problem(
            q, k, v, *options, visible=visible, cu_seqlens=offsets, max_seqlens=max_seqlens
        )
        out = attention_ops.forward(*problem)[0].view(shape)
    except (ValueError, NotImplementedError) as error:
        cause = str(error).removeprefix("isograd: ")
        raise type(error)(*refusal(host.model, cause).args) from error
    # A sink takes all of such a query's weight.
    if band.blind is not None and s_aux is None:
        out = _fill_blind(out, value, band.blind)
    return out, None
