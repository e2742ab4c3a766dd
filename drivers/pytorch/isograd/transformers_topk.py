"""Finds the keys that each query of a sparse layer sees, as [batch, seq_q, slots] ids."""

from typing import Any

import torch

from .transformers_host import Host, refusal, refusal_text


def require_indices(host: Host, indices: Any, mask: Any, batch: int, queries: int) -> None:
    is_tensor = isinstance(indices, torch.Tensor) and indices.dtype in (torch.int32, torch.int64)
    if not is_tensor or indices.shape[:-1] != (batch, queries) or mask is None:
        cause = "its attention gets indices that are not [batch, seq, slots] integers beside a mask"
        raise refusal(host.model, cause)


def require_additive(host: Host, layer: Any, mask: torch.Tensor) -> None:
    """A layer casts its compressed keys' 0 and -inf to the mask's type, which inverts booleans."""
    if mask.dtype == torch.bool and getattr(layer, "compressor", None) is not None:
        cause = "it would extend a boolean 4-D mask so that queries see later tokens"
        raise refusal(host.model, cause, "Pass 0 and -inf in place of True and False")


def _seen(host: Host, mask: torch.Tensor) -> torch.Tensor:
    """A slot is full or empty, so an additive mask may do nothing but hide."""
    if mask.dtype == torch.bool:
        return mask
    seen = mask == 0
    only_hides = (seen | (mask <= torch.finfo(mask.dtype).min / 2)).all()
    torch._assert_async(only_hides, refusal_text(host.model, "it adds a bias to its top-k keys"))
    return seen


def picked_ids(host: Host, mask: torch.Tensor, indices: torch.Tensor, keys: int) -> torch.Tensor:
    """An indexer fills every slot, with hidden keys where a query sees too few."""
    rows = mask[:, 0].expand(*indices.shape[:2], keys)
    return torch.where(_seen(host, rows.gather(2, indices.long())), indices, -1)


def narrowed(mask: torch.Tensor, indices: torch.Tensor, keys: int) -> torch.Tensor:
    """The dense mask that also hides what was not picked."""
    picked = indices.new_zeros(*indices.shape[:2], keys, dtype=torch.bool)
    picked = picked.scatter(2, indices.long(), True)[:, None]
    if mask.dtype == torch.bool:
        return mask & picked
    return torch.where(picked, mask, torch.finfo(mask.dtype).min)


def listed_ids(
    host: Host, layer: Any, mask: torch.Tensor, query: torch.Tensor, keys: int, window: int | None
) -> torch.Tensor | None:
    """The keys that the mask shows, if the layer sees a window and then some compressed keys.

    Counting them would stall the host, so the slots follow from the layer, and the device checks.
    """
    batch, _, queries, _ = query.shape
    if window is None or not hasattr(layer, "compressor") or keys < queries:
        return None
    picks = getattr(getattr(layer.compressor, "indexer", None), "index_topk", keys)
    slots = min(keys, window + min(keys - queries, picks))
    counts = _seen(host, mask[:, 0]).expand(-1, -1, keys).cumsum(2, dtype=torch.int32)
    cause = "a query sees more keys than its window and its indexer allow"
    torch._assert_async((counts[..., -1] <= slots).all(), refusal_text(host.model, cause))
    ranks = torch.arange(1, slots + 1, dtype=torch.int32, device=mask.device)
    ranks = ranks.expand(*counts.shape[:2], -1).contiguous()
    ids = torch.searchsorted(counts, ranks, out_int32=True)
    return torch.where(ids < keys, ids, -1).expand(batch, queries, -1)
