"""An embedding: gather forward, and scatter-add backward."""

from typing import Any

import torch

from . import library, structs


def _new_values(table: torch.Tensor, ids: torch.Tensor, *_: Any) -> torch.Tensor:
    return table.new_empty(*ids.shape, table.shape[1])


def _describe(
    table: torch.Tensor, ids: torch.Tensor, values: torch.Tensor, **options: int
) -> structs.Rows:
    tensors = {"table": table, "ids": ids, "values": values}
    return structs.Rows(**library.views(table.device, tensors), **options)


def _gather(table: torch.Tensor, ids: torch.Tensor, *_: Any) -> torch.Tensor:
    values = _new_values(table, ids)
    fault = IndexError(f"isograd: an id is outside the embedding's {table.shape[0]} rows")
    library.call("ig_gather", table.device, _describe(table, ids, values), fault=fault)
    return values


def _new_table(values: torch.Tensor, _: torch.Tensor, rows: int, *__: Any) -> torch.Tensor:
    return values.new_empty(rows, values.shape[1])


def _scatter_add(
    values: torch.Tensor, ids: torch.Tensor, rows: int, padding_id: int, mean: bool
) -> torch.Tensor:
    table = _new_table(values, ids, rows)
    options = {"has_padding_id": padding_id >= 0, "padding_id": padding_id, "mean": mean}
    described = _describe(table, ids, values, overwrite=True, **options)
    library.call("ig_scatter_add", table.device, described)
    return table


def _save(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    table, ids, *options = inputs
    ctx.save_for_backward(ids)
    ctx.numbers = (table.shape[0], *options)


def _differentiate(ctx: Any, d_values: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    return backward(d_values, *ctx.saved_tensors, *ctx.numbers), None, None, None


forward = library.define_op(
    "embedding",
    "(Tensor table, Tensor ids, SymInt padding_id, bool mean) -> Tensor",
    _gather,
    _new_values,
)
forward.register_autograd(_differentiate, setup_context=_save)
backward = library.define_op(
    "embedding_backward",
    "(Tensor values, Tensor ids, SymInt rows, SymInt padding_id, bool mean) -> Tensor",
    _scatter_add,
    _new_table,
)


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
    if max_norm is not None or sparse:
        raise NotImplementedError("isograd: an embedding supports neither max_norm nor sparse")
    if weight.ndim != 2:
        raise ValueError(f"isograd: weight has {weight.ndim} axes; expected [rows, width]")
    rows, width = weight.shape
    if padding_idx is not None and not -rows <= padding_idx < rows:
        raise ValueError(f"isograd: padding_idx is {padding_idx}; the weight has {rows} rows")
    padding_id = -1 if padding_idx is None else padding_idx % rows
    values = forward(weight, input.reshape(-1), padding_id, scale_grad_by_freq)
    return values.view(*input.shape, width)


class Embedding(torch.nn.Embedding):  # type: ignore[misc]  # torch is untyped for the linter
    """torch.nn.Embedding on `embedding`."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        options = (self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse)
        return embedding(input, self.weight, self.padding_idx, *options)
