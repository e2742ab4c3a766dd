"""transformers' attention interface."""

from typing import Any

import torch
from torch.nn.functional import pad

from . import plain
from . import transformers_latent as latent
from . import transformers_topk as topk
from .attention_ops import HEADS_FIRST_INPUTS, Storage
from .library import is_transformed
from .problem import attend, make_problem
from .transformers_band import SEGMENT, Band, Documents, Lengths
from .transformers_host import Host, host_of, refusal
from .transformers_mask import Mask, written
from .transformers_packing import documents_at, find_documents, model_made_mask, require_parted


def refuse_unsupported(host: Host, mask: object, kwargs: dict[str, Any]) -> None:
    names = [name for name in host.refused_arguments if kwargs.get(name) is not None]
    if kwargs.get("output_attentions"):
        names.append("output_attentions")
    is_described = mask is None or isinstance(mask, Mask)
    if not is_described and not (isinstance(mask, torch.Tensor) and mask.ndim == 4):
        names.append("an attention_mask that is not 4-D, from a model without the mask interface")
    if names:
        raise refusal(host.model, f"its attention gets what is not supported: {', '.join(names)}")


def _band_of(mask: torch.Tensor | None, batch: int, queries: int, keys: int) -> Band | None:
    """The description of a mask that the model has not touched, and that fits these tensors."""
    if not isinstance(mask, Mask) or mask.written is not None:
        return None
    band, sizes = mask.band, mask.sizes
    fits = sizes[2] == queries and sizes[3] == keys and (band.lengths is None or sizes[0] == batch)
    return band if fits or band.hides_nothing() else None


def _require_fit(host: Host, mask: torch.Tensor, query: torch.Tensor, keys: int) -> None:
    scores = (*query.shape[:3], keys)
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


def _blind(mask: torch.Tensor | None, ids: torch.Tensor) -> torch.Tensor | None:
    """The queries with no key. A described mask knows already whether there are any."""
    return mask.band.blind if isinstance(mask, Mask) else (ids < 0).all(2)


def _attend_plainly(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, band: Band, scale: float | None
) -> torch.Tensor | None:
    """None unless the band has no window, aligns top-left too, and O would come out seq-first."""
    if is_transformed():  # The questions below would become guards of a graph.
        return None
    queries = query.shape[2]
    is_aligned = not band.causal or queries == 1 or queries == key.shape[2]
    if not is_aligned or band.window != (-1, 0 if band.causal else -1):
        return None
    if queries > 1 and query.stride(1) >= query.stride(2):
        return None
    out = plain.attend(query, key, value, True, band.causal and queries > 1, scale)
    return None if out is None else out.transpose(1, 2)


def _attend_rows(
    operands: tuple[torch.Tensor, torch.Tensor, torch.Tensor],
    options: tuple[Any, ...],
    visible: torch.Tensor | None,
    lengths: Lengths | None,
) -> torch.Tensor:
    query, key, value = operands
    if lengths is not None and lengths.restores_keys:
        key, value = pad(key, (0, 0, SEGMENT, 0)), pad(value, (0, 0, SEGMENT, 0))
    problem = make_problem(query, key, value, *options, visible=visible, seq_axis=2)
    if lengths is None:
        return attend(problem, (HEADS_FIRST_INPUTS,))[0]
    storage = Storage(
        HEADS_FIRST_INPUTS,
        lengths.top_left,
        trusted=True,
        seqlens_k=lengths.seqlens_k,
        left_pad_q=lengths.left_pad_q,
        left_pad_k=lengths.left_pad_k,
        key_ranges=lengths.key_ranges,
    )
    return attend(problem, storage)[0]


def _attend_packed(
    operands: tuple[torch.Tensor, torch.Tensor, torch.Tensor],
    options: tuple[Any, ...],
    documents: Documents | None,
    kwargs: dict[str, Any],
) -> torch.Tensor:
    """Without documents, the caller's offsets part the rows."""
    query, key, value = operands
    if documents is not None and documents.offsets is not None:
        offsets = (documents.offsets.to(query.device),) * 2
        longest = [documents.longest] * 2
    else:
        offsets = (kwargs["cu_seq_lens_q"], kwargs.get("cu_seq_lens_k"))
        # Reading a tensor would make each layer wait for the device, and any bound serves.
        given = ((kwargs.get("max_length_q"), query), (kwargs.get("max_length_k"), key))
        longest = [x.shape[2] if torch.is_tensor(most) or not most else most for most, x in given]
    q, k, v = (tensor.transpose(1, 2).flatten(0, 1)[None] for tensor in operands)
    problem = make_problem(q, k, v, *options, cu_seqlens=offsets, max_seqlens=longest)
    out, _ = attend(problem, Storage(trusted=documents is not None))
    return out.view(query.shape[0], query.shape[2], query.shape[1], value.shape[3])


def _attend_listed(
    query: torch.Tensor, key: torch.Tensor, dim_v: int, options: tuple[Any, ...], ids: torch.Tensor
) -> torch.Tensor:
    """There is one KV head, and V is its first columns."""
    problem = make_problem(query, key, key.detach()[..., :dim_v], *options, seq_axis=2)
    storage = Storage(HEADS_FIRST_INPUTS, trusted=True, key_ids=ids[:, :, None], v_in_k=True)
    return attend(problem, storage)[0]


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
    refuse_unsupported(host, attention_mask, kwargs)
    if not query.ndim == key.ndim == value.ndim == 4:
        raise refusal(host.model, "its attention gets tensors that are not 4-D")
    (batch, _, queries, _), keys = query.shape, key.shape[2]
    indices = kwargs.get("indices")
    if indices is not None:
        topk.require_indices(host, indices, attention_mask, batch, queries)
    if in_latents := latent.keeps_latents(module):
        scaling = query.shape[3] ** -0.5 if scaling is None else scaling
        query = latent.absorbed(module, query)
    default = getattr(module, "is_causal", not host.mask_says_all)
    causal = bool(default if is_causal is None else is_causal)
    band = _band_of(attention_mask, batch, queries, keys) if indices is None else None
    if attention_mask is None and host.mask_says_all:
        if causal and queries > 1:
            cause = "a causal layer got no mask, which eager attention takes to hide nothing"
            raise refusal(host.model, cause, "Pass an attention_mask")
        band = Band()
    elif attention_mask is None:
        side = -1 if sliding_window is None else sliding_window - 1
        band = Band(causal, (side, side))
    causal = causal if band is None else band.causal or causal
    documents, by_offsets = find_documents(host, band, causal, query, queries != keys, kwargs)

    bias, ids = position_bias, None
    if band is None:
        mask = written(attention_mask)
        _require_fit(host, mask, query, keys)
        topk.require_additive(host, module, mask)
        require_parted(host, mask, documents, by_offsets, query, kwargs)
        # Ids hold no bias, and a caller's own mask may have one, or may not part the documents.
        only_hides = isinstance(attention_mask, Mask) or mask.dtype == torch.bool
        is_enough = model_made_mask(kwargs) or (only_hides and documents is None and not by_offsets)
        if is_enough and bias is None and not dropout and mask.shape[1] == key.shape[1] == 1:
            if indices is not None and in_latents:
                ids = topk.picked_ids(host, mask, indices, keys)
            elif indices is None and key is value and s_aux is not None and model_made_mask(kwargs):
                ids = topk.listed_ids(host, module, mask, query, keys, sliding_window)
        if ids is None and indices is not None:
            # With a KV head for each head, gathering keys costs far more than reading them all.
            mask = topk.narrowed(mask, indices, keys)
        if ids is not None:
            band, documents, by_offsets = Band(blind=_blind(attention_mask, ids)), None, False
        elif mask.dtype == torch.bool:
            band = Band(visible=mask)
        else:
            band, bias = Band(), mask if bias is None else bias + mask

    # Packed sequences have no place for a tensor that is indexed by the batch's rows.
    has_offsets = by_offsets or (documents is not None and documents.offsets is not None)
    packs = has_offsets and bias is None and band.uses_all_keys()
    lengths = band.lengths
    if by_offsets and not packs:
        if queries != keys:
            raise refusal(host.model, "cu_seq_lens with a mask and a cache is not supported")
        lengths = band.unshifted(batch, documents_at(kwargs["cu_seq_lens_q"], query))
    elif documents is not None and not packs:
        lengths = band.unshifted(batch, documents.ids.to(query.device))
    elif bias is not None and lengths is not None and lengths.left_pad_k is not None:
        lengths = band.unshifted(batch, None)

    options = (dropout, scaling, band.causal, band.window, softcap or 0.0, None, s_aux, bias)
    is_plain = lengths is band.visible is bias is s_aux is None and not (dropout or softcap)
    try:
        out = None
        if ids is not None:
            out = _attend_listed(query, key, value.shape[3], options, ids)
        elif packs:
            out = _attend_packed((query, key, value), options, documents, kwargs)
        elif is_plain:
            out = _attend_plainly(query, key, value, band, scaling)
        if out is None:
            out = _attend_rows((query, key, value), options, band.visible, lengths)
    except (ValueError, NotImplementedError) as error:
        cause = str(error).removeprefix("isograd: ")
        raise type(error)(*refusal(host.model, cause).args) from error
    # A sink takes all of such a query's weight.
    if band.blind is not None and s_aux is None:
        out = _fill_blind(out, value, band.blind)
    return latent.expanded(module, out) if in_latents else out, None
