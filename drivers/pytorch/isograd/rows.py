"""Embeddings, bags and the MoE combine: a gather forward, and a scatter-add backward."""

import torch

from . import sharded
from .library import wide_type
from .problem import require_axes
from .rows_ops import Entries, gather


def _padding_id(
    weight: torch.Tensor, padding_idx: int | None, max_norm: float | None, sparse: bool
) -> int:
    """It also makes the checks that an embedding and a bag share."""
    if max_norm is not None or sparse:
        raise NotImplementedError("isograd: an embedding supports neither max_norm nor sparse")
    require_axes("rows, width", weight=weight)
    rows: int = weight.shape[0]
    if padding_idx is not None and not -rows <= padding_idx < rows:
        raise ValueError(f"isograd: padding_idx is {padding_idx}; the weight has {rows} rows")
    return -1 if padding_idx is None else padding_idx % rows


def embedding(
    input: torch.Tensor,
    weight: torch.Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> torch.Tensor:
    """torch.nn.functional.embedding, whose gradient is summed in a fixed order and rounded once."""
    entries = Entries(_padding_id(weight, padding_idx, max_norm, sparse), scale_grad_by_freq)
    if sharded.is_sharded(weight):
        return sharded.embed(input, weight, entries)
    return gather(weight, input.reshape(-1), *entries).view(*input.shape, weight.shape[1])


class Embedding(torch.nn.Embedding):  # type: ignore[misc]  # torch is untyped for the linter
    """torch.nn.Embedding on `embedding`."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        options = (self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse)
        return embedding(input, self.weight, self.padding_idx, *options)


def _even_offsets(ids: torch.Tensor) -> torch.Tensor:
    bags, size = ids.shape
    if size == 0:
        return torch.zeros(bags + 1, dtype=torch.int64, device=ids.device)
    return torch.arange(0, bags * size + 1, size, device=ids.device)


def _flat_weights(
    name: str, weights: torch.Tensor | None, ids: torch.Tensor, table: torch.Tensor
) -> torch.Tensor | None:
    if weights is None:
        return None
    if weights.shape != ids.shape:
        raise ValueError(f"isograd: {name} is {tuple(weights.shape)}; expected {tuple(ids.shape)}")
    return weights.reshape(-1).to(wide_type(table))


def embedding_bag(
    input: torch.Tensor,
    weight: torch.Tensor,
    offsets: torch.Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: torch.Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> torch.Tensor:
    """torch.nn.functional.embedding_bag. A mean may have `per_sample_weights` too."""
    padding_id = _padding_id(weight, padding_idx, max_norm, sparse)
    if mode not in ("sum", "mean"):
        kind = NotImplementedError if mode == "max" else ValueError
        raise kind(f"isograd: mode is {mode!r}; expected 'sum' or 'mean'")
    if input.is_nested or sharded.is_sharded(weight):
        raise NotImplementedError("isograd: embedding_bag takes no nested tensor or DTensor")
    if offsets is None:
        require_axes("bags, entries", input=input)
        offsets = _even_offsets(input)
    else:
        require_axes("entries", input=input)
        require_axes("bags", offsets=offsets)
        if not include_last_offset:
            offsets = torch.cat([offsets, offsets.new_full((1,), input.shape[0])])
    weights = _flat_weights("per_sample_weights", per_sample_weights, input, weight)
    entries = Entries(padding_id, scale_grad_by_freq, weights, offsets, mode == "mean")
    return gather(weight, input.reshape(-1), *entries)


class EmbeddingBag(torch.nn.EmbeddingBag):  # type: ignore[misc]  # torch is untyped for the linter
    """torch.nn.EmbeddingBag on `embedding_bag`."""

    def forward(
        self,
        input: torch.Tensor,
        offsets: torch.Tensor | None = None,
        per_sample_weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        options = (self.max_norm, self.norm_type, self.scale_grad_by_freq, self.mode, self.sparse)
        last = (per_sample_weights, self.include_last_offset, self.padding_idx)
        return embedding_bag(input, self.weight, offsets, *options, *last)


def moe_combine(
    outputs: torch.Tensor, slots: torch.Tensor, weights: torch.Tensor | None = None
) -> torch.Tensor:
    """Sum each token's rows of the experts' `outputs`, [rows, width], times its `weights`.

    `slots` and `weights` are [..., choices], and the result is [..., width]. A slot names a row, or
    is -1 for a choice that was dropped. The outputs and the weights get gradients.
    """
    require_axes("rows, width", outputs=outputs)
    if slots.ndim < 2:
        raise ValueError(f"isograd: slots has {slots.ndim} axes; expected [tokens, choices]")
    factors = _flat_weights("weights", weights, slots, outputs)
    entries = Entries(-1, False, factors, _even_offsets(slots.flatten(0, -2)), signed_padding=True)
    return gather(outputs, slots.reshape(-1), *entries).view(*slots.shape[:-1], outputs.shape[1])
