"""The ops on rows. Each one's gradients are others of them."""

from typing import Any, NamedTuple

import torch

from .library import define_op, wide_type


class Entries(NamedTuple):
    """The fields of ig_rows that say what each id counts for. They end the schemas."""

    padding_id: int  # none if negative, unless `signed_padding`
    mean: bool  # The table's gradient is divided by each row's entries.
    weights: torch.Tensor | None = None
    offsets: torch.Tensor | None = None
    bag_mean: bool = False
    signed_padding: bool = False


def _new_values(table: torch.Tensor, ids: torch.Tensor, *rest: Any) -> torch.Tensor:
    offsets = Entries(*rest).offsets
    return table.new_empty(
        ids.shape[0] if offsets is None else offsets.shape[0] - 1, table.shape[1]
    )


def _new_table(values: torch.Tensor, _: torch.Tensor, rows: int, *__: Any) -> torch.Tensor:
    return values.new_empty(rows, values.shape[1])


def _new_dots(table: torch.Tensor, ids: torch.Tensor, *_: Any) -> torch.Tensor:
    return table.new_empty(ids.shape[0], dtype=wide_type(table))


def _keep(ctx: Any, rest: tuple[Any, ...], *tensors: torch.Tensor | None) -> None:
    entries = Entries(*rest)
    ctx.save_for_backward(entries.weights, entries.offsets, *tensors)
    ctx.entries = entries._replace(weights=None, offsets=None)


def _kept(ctx: Any) -> tuple[Any, ...]:
    weights, offsets, *tensors = ctx.saved_tensors
    return ctx.entries._replace(weights=weights, offsets=offsets), *tensors


def _learns(entries: Entries) -> bool:
    return entries.weights is not None and entries.weights.requires_grad


def _save_gather(ctx: Any, inputs: tuple[Any, ...], _: torch.Tensor) -> None:
    table, ids = inputs[:2]
    # An optimiser may change the table before the backward, unless the weights need it.
    _keep(ctx, inputs[2:], ids, table if _learns(Entries(*inputs[2:])) else None)
    ctx.rows = table.shape[0]


def _differentiate_gather(ctx: Any, d_values: torch.Tensor) -> tuple[Any, ...]:
    entries, ids, table = _kept(ctx)
    d_table = scatter(d_values, ids, ctx.rows, *entries) if ctx.needs_input_grad[0] else None
    if table is None:
        return (d_table,)
    return d_table, None, None, None, _dot(table, ids, d_values, entries)


def _dot(table: torch.Tensor, ids: torch.Tensor, values: torch.Tensor, entries: Entries) -> Any:
    return _gather_dot(table, ids, values, *entries._replace(mean=False, weights=None))


def _save_scatter(ctx: Any, inputs: tuple[Any, ...], _: torch.Tensor) -> None:
    values, ids = inputs[:2]
    _keep(ctx, inputs[3:], ids, values if _learns(Entries(*inputs[3:])) else None)


def _differentiate_scatter(ctx: Any, d_table: torch.Tensor) -> tuple[Any, ...]:
    entries, ids, values = _kept(ctx)
    if entries.mean:
        raise NotImplementedError("isograd: scale_grad_by_freq has no second derivative")
    d_values = gather(d_table, ids, *entries)
    if entries.offsets is None and entries.padding_id >= 0:  # Only a bag skips its padding.
        d_values = d_values.masked_fill((ids == entries.padding_id)[:, None], 0)
    if values is None:
        return (d_values,)
    return d_values, None, None, None, None, _dot(d_table, ids, values, entries)


def _save_dot(ctx: Any, inputs: tuple[Any, ...], _: torch.Tensor) -> None:
    _keep(ctx, inputs[3:], *inputs[:3])


def _differentiate_dot(ctx: Any, d_dots: torch.Tensor) -> tuple[Any, ...]:
    entries, table, ids, values = _kept(ctx)
    entries = entries._replace(weights=d_dots)
    return scatter(values, ids, table.shape[0], *entries), None, gather(table, ids, *entries)


def _save_sum(ctx: Any, inputs: tuple[Any, ...], _: torch.Tensor) -> None:
    ctx.save_for_backward(inputs[1])
    ctx.alpha = inputs[3]


def _differentiate_sum(ctx: Any, d_table: torch.Tensor) -> tuple[Any, ...]:
    if not ctx.needs_input_grad[2]:
        return (d_table,)
    d_values = gather(d_table, *ctx.saved_tensors, -1, False)
    return d_table, None, d_values if ctx.alpha == 1 else d_values * ctx.alpha


gather = define_op("embedding", _new_values, _save_gather, _differentiate_gather)
scatter = define_op("embedding_backward", _new_table, _save_scatter, _differentiate_scatter)
_gather_dot = define_op("gather_dot", _new_dots, _save_dot, _differentiate_dot)
scatter_add = define_op(
    "scatter_add", lambda table, *_: torch.empty_like(table), _save_sum, _differentiate_sum
)
