"""Finds the documents that share a row of a batch, and refuses where they cannot be kept apart."""

from dataclasses import dataclass
from typing import Any

import torch
from transformers.utils.import_utils import is_tracing

from .transformers_band import Band, Documents, documents_from, same_document
from .transformers_host import Host, refusal_text

KEYWORD = "isograd_packing"
_ONE_BY_ONE = "Give each document a row of its own"
_PART_THE_MASK = "Pass position_ids with use_cache=False and no attention_mask"


@dataclass(frozen=True)
class Packing:
    """What the caller of a model said about documents. It travels to attention in **kwargs.

    Attention alone cannot tell the caller's positions from the model's own, the caller's 4-D mask
    from one that the model has edited, or the text from an image's patches.
    """

    documents: Documents | None = None  # from the positions
    offsets: torch.Tensor | None = None  # the caller's cu_seq_lens_q
    tokens: int | None = None  # in each row of the caller's input
    has_4d_mask: bool = False


def documents_of(positions: Any, used: torch.Tensor | None, batch: int) -> Documents | None:
    """Number the documents of each row, or give None if there is one. It may synchronise.

    A document starts where the positions return to the row's least. A position that only repeats
    starts none, unless it is 0 in a row that is not all zeros. Padding may hold any position, and
    joins the document before it.
    """
    if not isinstance(positions, torch.Tensor) or positions.ndim != 2 or positions.shape[1] < 2:
        return None
    if used is None:
        used = torch.ones_like(positions, dtype=torch.bool)
    else:
        used = used[:, -positions.shape[1] :].to(positions.device, torch.bool)
        if used.shape[1] != positions.shape[1]:
            return None
    least = torch.where(used, positions, positions.max()).amin(1, keepdim=True)
    is_least = used & (positions == least)
    has_risen = (used & (positions > least)).cumsum(1) > 0
    returns = (is_least & has_risen).any(1, keepdim=True)
    starts = is_least & (returns | ((least == 0) & has_risen[:, -1:])) & (used.cumsum(1) > 1)
    if not is_tracing(starts) and not starts.any():
        return None
    return documents_from(starts.cumsum(1).expand(batch if len(starts) == 1 else -1, -1))


def documents_at(offsets: torch.Tensor, query: torch.Tensor) -> torch.Tensor:
    batch, _, rows, _ = query.shape
    places = torch.arange(batch * rows, device=query.device)
    return torch.bucketize(places, offsets, right=True).view(batch, rows)


def _require(holds: torch.Tensor, model: str, cause: str, remedy: str = _ONE_BY_ONE) -> None:
    """A graph cannot branch on data, so there the refusal is an assertion."""
    text = refusal_text(model, f"its input is packed, but {cause}", remedy)
    text += " Eager attention lets the documents meet."
    if is_tracing(holds):
        torch._assert_async(holds, text)
    elif not holds:
        raise NotImplementedError(text)


def _refuse_if_packed(model: str, documents: torch.Tensor, cause: str) -> None:
    _require((documents[:, 0] == documents[:, -1]).all(), model, cause)


def model_made_mask(kwargs: dict[str, Any]) -> bool:
    """Whether the caller is known to have given no 4-D mask."""
    packing = kwargs.get(KEYWORD)
    return packing is not None and not packing.has_4d_mask


def require_parted(
    host: Host,
    mask: torch.Tensor,
    documents: Documents | None,
    by_offsets: bool,
    query: torch.Tensor,
    kwargs: dict[str, Any],
) -> None:
    """A mask that the model has edited must part the documents already.

    Parting them afterwards is too late for a model that has, say, picked its best keys.
    """
    if not model_made_mask(kwargs):
        return
    ids = None if documents is None else documents.ids
    if by_offsets and mask.shape[3] == query.shape[2]:
        ids = documents_at(kwargs["cu_seq_lens_q"], query)
    if ids is not None:
        hidden = ~mask if mask.dtype == torch.bool else mask <= torch.finfo(mask.dtype).min / 2
        cause = "it builds a mask of its own that joins the documents"
        _require((hidden | same_document(ids)).all(), host.model, cause, _PART_THE_MASK)


def _obstacle(host: Host, band: Band, has_cache: bool, kwargs: dict[str, Any]) -> str | None:
    told = kwargs.get("seq_idx") is not None and kwargs.get("cu_seq_lens_q") is not None
    if host.joins_documents and not (host.seq_idx_parts_them and told):
        return f"its {host.joins_documents} would carry each document into the next"
    if host.counts_positions_itself:
        return "it ignores position_ids, so its positions would not restart"
    if band.chunked:
        return "its attention chunks would not restart"
    if has_cache:
        return "it attends to keys, cached or of its own making, that belong to no known document"
    return None


def find_documents(
    host: Host,
    band: Band | None,
    causal: bool,
    query: torch.Tensor,
    has_cache: bool,
    kwargs: dict[str, Any],
) -> tuple[Documents | None, bool]:
    """The documents of one attention call, and whether `cu_seq_lens_q` gives them instead.

    `band` is None for a mask that did not come straight from the mask interface.
    """
    packing, offsets = kwargs.get(KEYWORD), kwargs.get("cu_seq_lens_q")
    batch, _, rows, _ = query.shape
    if offsets is not None:
        tokens = packing.tokens if packing is not None and packing.offsets is offsets else None
        if not causal and tokens is not None and tokens != rows:
            return None, False  # The text's offsets have reached a layer that sees no text.
        own_keys = kwargs.get("cu_seq_lens_k") is not None and band is not None
        if cause := _obstacle(host, band or Band(), has_cache and not own_keys, kwargs):
            _refuse_if_packed(host.model, documents_at(offsets, query), cause)
        return None, True

    positions = kwargs.get("position_ids")
    if band is not None and band.documents is not None:
        documents = band.documents
    elif positions is None and not (host.takes_positions and causal):
        documents = None  # A model that keeps them from attention means them only as positions.
    elif packing is not None:
        documents = packing.documents
    elif band is not None and causal and not has_cache:
        documents = documents_of(positions, band.used, batch)
    else:
        documents = None
    if documents is None or documents.ids.shape[1] != rows:
        return None, False
    if cause := _obstacle(host, band or Band(), has_cache, kwargs):
        _refuse_if_packed(host.model, documents.ids, cause)
        return None, False
    if documents.ids.shape[0] != batch:
        documents = documents_from(documents.ids.expand(batch, rows))
    return documents, False
