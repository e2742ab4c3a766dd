"""transformers' attention interface."""

from typing import Any

import torch
from transformers.utils.import_utils import is_tracing

from . import attention_ops
from .attention import make_problem
from .transformers_mask import Mask

# Arguments of some models, and of paged generation, that would change the result.
_REFUSED = ("block_indices", "block_table", "cache", "head_mask", "indices")


def _refuse_unsupported(mask: object, kwargs: dict[str, Any]) -> None:
    names = [name for name in _REFUSED if kwargs.get(name) is not None]
    if kwargs.get("output_attentions"):
        names.append("output_attentions")
    if not (mask is None or isinstance(mask, Mask | torch.Tensor)) or getattr(mask, "ndim", 4) != 4:
        names.append("an attention_mask that is not 4-D, from a model without the mask interface")
    if names:
        raise NotImplementedError(
            f'isograd does not support {", ".join(names)}; use attn_implementation="eager"'
        )


def _restarts(position_ids: torch.Tensor | None, q: torch.Tensor) -> torch.Tensor | None:
    """Number the documents by where positions fall back. Some models' masks leave that to us."""
    if position_ids is None or position_ids.ndim != 2 or position_ids.shape[1] != q.shape[1]:
        return None
    steps = position_ids.diff(prepend=position_ids[:, :1])
    return (steps <= 0).cumsum(-1).expand(q.shape[:2])


def _offsets_of(documents: torch.Tensor) -> torch.Tensor | None:
    """cu_seqlens over the flattened batch, or None if each row is one document. It synchronises."""
    starts = documents.diff(prepend=documents[:, :1] - 1).flatten().nonzero()[:, 0]
    if len(starts) == len(documents):
        return None
    return torch.nn.functional.pad(starts, (0, 1), value=documents.numel())


def _documents_at(offsets: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    places = torch.arange(rows.shape[0] * rows.shape[1], device=rows.device)
    return torch.bucketize(places, offsets, right=True).view(rows.shape[:2])


def attention_forward(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: Mask | torch.Tensor | None,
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

    As in eager attention, a mask says all. `is_causal` and `sliding_window` count without one.
    """
    _refuse_unsupported(attention_mask, kwargs)
    q, k, v = (tensor.transpose(1, 2) for tensor in (query, key, value))
    bias, visible = position_bias, None
    if isinstance(attention_mask, Mask):
        mask, visible = attention_mask, attention_mask.keys
    elif attention_mask is None:
        causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
        side = -1 if sliding_window is None else sliding_window - 1
        mask = Mask(causal, (side, side), may_be_packed=causal and q.shape[1] == k.shape[1])
    else:
        mask = Mask(False, (-1, -1))
        if attention_mask.dtype == torch.bool:
            visible = attention_mask
        else:
            bias = attention_mask if bias is None else bias + attention_mask

    offsets = (kwargs.get("cu_seq_lens_q"), kwargs.get("cu_seq_lens_k"))
    longest = (kwargs.get("max_length_q"), kwargs.get("max_length_k"))
    documents = mask.documents
    if documents is None and mask.may_be_packed and offsets[0] is None:
        documents = _restarts(kwargs.get("position_ids"), q)
    # Packed sequences have no place for a tensor that is indexed by the batch's rows.
    can_pack = bias is None and visible is None
    if offsets[0] is not None and not can_pack:
        if q.shape[1] != k.shape[1]:
            raise NotImplementedError(
                "isograd does not support cu_seq_lens with a mask and a cache"
            )
        offsets, documents = (None, None), _documents_at(offsets[0], q)
    if documents is not None and offsets[0] is None:
        if can_pack and not is_tracing(documents):
            offsets, longest = (_offsets_of(documents),) * 2, (None, None)
        else:
            together = documents[:, None, :, None] == documents[:, None, None, :]
            visible = together if visible is None else visible & together

    shape = (*q.shape[:3], v.shape[3])
    max_seqlens = (0, 0)
    if offsets[0] is not None:
        max_seqlens = (longest[0] or q.shape[1], longest[1] or k.shape[1])
        q, k, v = (tensor.flatten(0, 1)[None] for tensor in (q, k, v))
    options = (dropout, scaling, mask.causal, mask.window, softcap or 0.0, None, s_aux, bias)
    problem = make_problem(
        q, k, v, *options, visible=visible, cu_seqlens=offsets, max_seqlens=max_seqlens
    )
    return attention_ops.forward(*problem)[0].view(shape), None
