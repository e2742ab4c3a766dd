"""Describes the usual masks of transformers, and puts them in the library's terms.

Whatever has to be read from the device is read here, once for all of a model's layers.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.functional import pad
from transformers.masking_utils import prepare_padding_mask
from transformers.utils.import_utils import is_tracing

from .problem import document_ranges

NO_WINDOW = (-1, -1)
# The forward's sums start anew after so many keys, counted from a sequence's first.
SEGMENT = 2048


@dataclass(frozen=True)
class Documents:
    """The documents that share the rows of a batch."""

    ids: torch.Tensor  # [batch, seq]: equal within a document, and rising
    # cu_seqlens over the flattened batch. A graph has none, since their number depends on data.
    offsets: torch.Tensor | None = None
    longest: int = 0


def documents_from(ids: torch.Tensor) -> Documents:
    if is_tracing(ids):
        return Documents(ids)
    starts = ids.diff(prepend=ids[:, :1] - 1).flatten().nonzero()[:, 0]
    offsets = pad(starts, (0, 1), value=ids.numel())
    return Documents(ids, offsets, int(offsets.diff().max()))


def same_document(ids: torch.Tensor) -> torch.Tensor:
    return ids[:, None, :, None] == ids[:, None, None, :]


@dataclass(frozen=True)
class Lengths:
    """How the library is told of padding, and of a cache's empty rows."""

    top_left: bool = False
    seqlens_k: torch.Tensor | None = None
    left_pad_q: torch.Tensor | None = None
    left_pad_k: torch.Tensor | None = None
    key_ranges: torch.Tensor | None = None
    # A SEGMENT of hidden rows goes before K and V, in place of those that a sliding cache dropped.
    restores_keys: bool = False


@dataclass
class Band:
    """The keys that each query sees: a band that ends at the last key, less what else is hidden."""

    causal: bool = False
    window: tuple[int, int] = NO_WINDOW
    visible: torch.Tensor | None = None  # bool [batch, 1, seq_q, seq_k], for an unusual mask
    documents: Documents | None = None
    used: torch.Tensor | None = None  # bool [batch, seq_k]: not padding
    filled: torch.Tensor | None = None  # no axes: the keys that a static cache holds
    lengths: Lengths | None = None  # `used` and `filled`, for the library
    blind: torch.Tensor | None = None  # bool [batch, seq_q or 1]: the query sees no key
    chunked: bool = False  # into blocks that are counted from the start of a row

    def uses_all_keys(self) -> bool:
        return self.visible is None and self.used is None and self.filled is None

    def hides_nothing(self) -> bool:
        limited = self.causal or self.window != NO_WINDOW
        return not limited and self.documents is None and self.uses_all_keys()

    def additive(self, shape: Sequence[int], dtype: torch.dtype, device: Any) -> torch.Tensor:
        """The mask of eager attention: 0 where a key is seen, and the least number elsewhere."""
        queries, keys = shape[2:]
        places = _places(queries, keys if self.filled is None else self.filled, device)
        ahead = torch.arange(keys, device=device) - places[:, None]
        left, right = self.window[0], 0 if self.causal else self.window[1]
        seen = ((ahead >= -left) | (left < 0)) & ((ahead <= right) | (right < 0))
        if self.visible is not None:
            seen = seen & self.visible
        elif self.used is not None:
            seen = seen & self.used[:, None, None]
        if self.documents is not None:
            seen = seen & same_document(self.documents.ids)
        zeros = torch.zeros(shape, dtype=dtype, device=device)
        return zeros.masked_fill(~seen, torch.finfo(dtype).min)

    def unshifted(self, batch: int, documents: torch.Tensor | None) -> Lengths:
        """With documents, and without left pads, which would shift a bias."""
        ranges = None if documents is None else document_ranges(documents)
        if self.used is not None and self.visible is None:
            ranges = (
                _ranges_of(self.used) if ranges is None else ranges * self.used[:, None, :, None]
            )
        lengths = None if self.filled is None else self.filled.expand(batch)
        return Lengths(seqlens_k=lengths, key_ranges=ranges)


def moved(value: Any, device: torch.device) -> Any:
    """A Band, or a part of one, on another device."""
    if isinstance(value, Band | Lengths | Documents):
        return type(value)(**{name: moved(part, device) for name, part in vars(value).items()})
    return value.to(device) if isinstance(value, torch.Tensor) else value


def _places(queries: int, end: int | torch.Tensor, device: Any) -> torch.Tensor:
    return torch.arange(queries, device=device) + (end - queries)


def _ranges_of(used: torch.Tensor) -> torch.Tensor:
    return pad(used[:, None, :, None].int() * torch.iinfo(torch.int32).max, (1, 0))


def if_any(blind: torch.Tensor) -> torch.Tensor | None:
    return blind if is_tracing(blind) or blind.any() else None


def _blind_queries(band: Band, used: torch.Tensor, queries: int) -> torch.Tensor | None:
    """Those whose window holds only padding."""
    if band.window == NO_WINDOW:
        return if_any(~used.any(1, keepdim=True))
    keys, (left, right) = used.shape[1], band.window
    if queries == 1 and keys > 1 and is_tracing(used):
        return None  # Each compiled step of decoding would read V twice, for a padded token's sake.
    before = pad(used.cumsum(1), (1, 0))
    places = _places(queries, keys if band.filled is None else band.filled, used.device)
    first = (places - left).clamp(0, keys) if left >= 0 else torch.zeros_like(places)
    return if_any(before[:, (places + right + 1).clamp(0, keys)] == before[:, first])


def _lengths_of(band: Band, used: torch.Tensor, first: torch.Tensor, queries: int) -> Lengths:
    """`first` is the row of each sequence's first key. Counting from there keeps the bits."""
    end = used.shape[1] if band.filled is None else band.filled
    first = first.clamp(max=end)
    pads = ((first - (end - queries)).clamp(min=0) if band.causal and queries > 1 else None, first)
    if not is_tracing(used):
        count = used.sum(1)
        past_first = torch.arange(used.shape[1], device=used.device) - first[:, None]
        has_no_hole = (~used | (past_first < count[:, None])).all(1)
        facts = torch.stack([has_no_hole, first + count == end, first == 0]).all(1).tolist()
        is_solid, reaches_end, starts_at_0 = facts
        if starts_at_0:
            pads = (None, None)
        if reaches_end:
            return Lengths(False, count, *pads)
        # Padded queries keep eager's results, so the diagonal cannot follow the last used key.
        is_square = band.filled is None and queries == end and (band.causal or starts_at_0)
        if is_solid and (is_square or band.window == NO_WINDOW):
            return Lengths(True, count, *pads)
    return Lengths(False, end - first, *pads, _ranges_of(used))


def _restored(lengths: Lengths, dropped: torch.Tensor) -> Lengths:
    """Give each key the place in its segment that it has in training, and so the same bits."""
    rows = dropped % SEGMENT
    left_pad = SEGMENT - rows + (0 if lengths.left_pad_k is None else lengths.left_pad_k)
    seqlens = None if lengths.seqlens_k is None else lengths.seqlens_k + rows
    ranges = None if lengths.key_ranges is None else pad(lengths.key_ranges, (0, 0, SEGMENT, 0))
    return Lengths(False, seqlens, lengths.left_pad_q, left_pad, ranges, True)


def _used_keys(band: Band, padding: torch.Tensor, keys: int, dropped: int) -> torch.Tensor | None:
    """None if all are. A mask that ends early hides the rest."""
    padding = prepare_padding_mask(padding, keys, dropped)
    if band.filled is None and not is_tracing(padding) and padding.all():
        return None
    used = padding[:, dropped : dropped + keys]
    if band.filled is None:
        return used
    return used & (torch.arange(keys, device=used.device) < band.filled)


def add_padding(
    band: Band, padding: torch.Tensor | None, shape: Sequence[int], dropped: int, device: Any
) -> None:
    """`padding` is False for a padded token, and starts `dropped` tokens before the first key."""
    batch, _, queries, keys = shape
    used = None if padding is None else _used_keys(band, padding, keys, dropped)
    first = None
    if padding is not None and used is not None:
        first = (padding.cumsum(1) == 0).sum(1).expand(batch) - dropped
        band.used = used = used.expand(batch, keys)
        band.lengths = _lengths_of(band, used, first.clamp(min=0), queries)
        band.blind = _blind_queries(band, used, queries)
    elif band.filled is not None:
        band.lengths = band.unshifted(batch, None)
    if dropped and band.causal and band.filled is None and 0 < band.window[0] <= keys - queries:
        first = torch.full((batch,), -dropped, device=device) if first is None else first
        lengths = Lengths() if band.lengths is None else band.lengths
        band.lengths = _restored(lengths, (-first).clamp(min=0))
