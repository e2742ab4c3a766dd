"""Stands in for PyTorch's own ops in its dispatcher, which the compiler passes through too."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch._subclasses.fake_tensor import is_fake

from . import indexed, rows, rows_ops, sharded
from .problem import compiler_may_recompute
from .sdpa import scaled_dot_product_attention

aten = torch.ops.aten
# It is told an op's name, and why that was left to PyTorch, or None.
Listener = Callable[[str, str | None], None]


def _is_traced(tensor: torch.Tensor) -> bool:
    return type(tensor) is not torch.Tensor and is_fake(tensor)


def _attention(query: torch.Tensor, *arguments: Any, **options: Any) -> torch.Tensor:
    has_dropout = len(arguments) > 3 and arguments[3]
    if has_dropout and compiler_may_recompute() and _is_traced(query):
        raise NotImplementedError(
            "under a memory budget the compiler could draw its dropout twice; "
            "call isograd.scaled_dot_product_attention instead"
        )
    return scaled_dot_product_attention(query, *arguments, **options)


def _embedding_backward(
    d_values: torch.Tensor, ids: torch.Tensor, count: int, padding_id: int, mean: bool
) -> torch.Tensor:
    values = d_values.reshape(ids.numel(), d_values.shape[-1])
    return rows_ops.scatter(values, ids.reshape(-1), count, padding_id, mean)


def _embedding_bag(
    weight: torch.Tensor,
    ids: torch.Tensor,
    offsets: torch.Tensor,
    mean: bool = False,
    mode: int = 0,
    *rest: Any,
) -> tuple[torch.Tensor, ...]:
    """The other three results are only for PyTorch's own backward."""
    name = ("sum", "mean", "max")[mode]
    out = rows.embedding_bag(ids, weight, offsets, None, 2.0, mean, name, *rest)
    return out, *(offsets.new_empty(0) for _ in range(3))


def _index_put(
    input: torch.Tensor, indices: list[Any], values: torch.Tensor, accumulate: bool = False
) -> Any:
    kinds = [index.dtype in (torch.bool, torch.uint8) for index in indices if index is not None]
    if not accumulate or all(kinds):  # A mask names no element twice.
        return NotImplemented
    if any(kinds):
        raise NotImplementedError("it mixes masks with integer indices")
    return indexed.index_accumulate(input, indices, values)


def _index_put_(input: torch.Tensor, *arguments: Any) -> Any:
    result = _index_put(input, *arguments)
    return result if result is NotImplemented else input.copy_(result)


def _scatter_reduce(in_place: bool) -> Callable[..., Any]:
    def reduce(
        input: torch.Tensor,
        dim: int,
        index: torch.Tensor,
        src: torch.Tensor,
        reduce: str,
        include_self: bool = True,
    ) -> Any:
        if reduce in ("amin", "amax"):
            return NotImplemented
        if reduce not in ("sum", "add", "mean"):
            raise NotImplementedError(f"its reduction is {reduce!r}")
        start = input if include_self else input.scatter(dim, index, 0)
        result = indexed.scatter_add(start, dim, index, src)
        if reduce == "mean":
            counts = torch.full_like(input, int(include_self), dtype=torch.int64)
            counts = counts.scatter_add(dim, index, torch.ones_like(index, dtype=torch.int64))
            result = result / counts.clamp(min=1)
        return input.copy_(result) if in_place else result

    return reduce


def _no_stand_in(*_: Any, **__: Any) -> Any:
    raise NotImplementedError("isograd does not stand in for it")


class StandIn(NamedTuple):
    """`run` gives NotImplemented for a call that repeats as it is."""

    op: Any
    name: str
    run: Callable[..., Any]
    # PyTorch builds such an op from others, and has no gradient for the op itself.
    is_composite: bool = False
    only_compiled: bool = False


_FUSED = (
    aten._scaled_dot_product_flash_attention,
    aten._scaled_dot_product_efficient_attention,
    aten._scaled_dot_product_cudnn_attention,
    aten._flash_attention_forward,
    aten._efficient_attention_forward,
)
STAND_INS = (
    StandIn(aten.scaled_dot_product_attention.default, "attention", _attention, True),
    StandIn(aten.embedding_dense_backward.default, "embedding", _embedding_backward),
    StandIn(aten.embedding_bag.default, "embedding_bag", _embedding_bag, True),
    StandIn(aten.embedding_bag.padding_idx, "embedding_bag", _embedding_bag, True),
    StandIn(aten.index_add.default, "index_add", indexed.index_add),
    StandIn(aten.index_add_.default, "index_add", indexed.index_add_),
    StandIn(aten.scatter_add.default, "scatter_add", indexed.scatter_add),
    StandIn(aten.scatter_add_.default, "scatter_add", indexed.scatter_add_),
    StandIn(aten.scatter_reduce.two, "scatter_reduce", _scatter_reduce(False)),
    StandIn(aten.scatter_reduce_.two, "scatter_reduce", _scatter_reduce(True)),
    StandIn(aten.scatter.reduce, "scatter", _scatter_reduce(False)),
    StandIn(aten.scatter_.reduce, "scatter", _scatter_reduce(True)),
    # Uncompiled, PyTorch sorts these indices, and repeats.
    StandIn(aten.index_put.default, "index_put", _index_put, only_compiled=True),
    StandIn(aten.index_put_.default, "index_put", _index_put_, only_compiled=True),
    *(
        StandIn(op, op.__name__, _no_stand_in)
        for op in (
            *(packet.default for packet in _FUSED),
            aten.index_reduce.default,
            aten.index_reduce_.default,
            aten.index_add.out,
            aten.scatter_add.out,
        )
    ),
)


def _make_kernel(stand_in: StandIn, key: str, listener: Listener) -> Callable[..., Any]:
    original = torch.library.get_kernel(stand_in.op, key)
    # Otherwise PyTorch's own autograd serves, and its kernel for the device is where we stand in.
    only_traced = key.startswith("Autograd") and not stand_in.is_composite

    def kernel(keys: Any, first: torch.Tensor, *arguments: Any, **options: Any) -> Any:
        is_inexact = first.is_floating_point() or first.is_complex()
        if is_inexact and (not only_traced or _is_traced(first)):
            try:
                if only_traced and sharded.is_sharded(first):
                    raise NotImplementedError("it is compiled, and gets a DTensor")
                result = stand_in.run(first, *arguments, **options)
            except (ValueError, NotImplementedError) as error:
                # If the call is wrong, PyTorch says so in its own words.
                result = original.call_boxed(keys, first, *arguments, **options)
                listener(stand_in.name, str(error).removeprefix("isograd: "))
                return result
            if result is not NotImplemented:
                listener(stand_in.name, None)
                return result
        return original.call_boxed(keys, first, *arguments, **options)

    return torch._disable_dynamo(kernel)  # type: ignore[no-any-return]


def _forget_dispatch() -> None:
    """The compiler's dispatcher remembers which kernel an op had."""
    for stand_in in STAND_INS:
        stand_in.op._dispatch_cache.clear()


def install(device: str, listener: Listener) -> Callable[[], None]:
    """Stand in on a kind of device, in every thread. Returns what undoes that."""
    backend = device.upper()
    kernels = [
        (stand_in.op, _make_kernel(stand_in, key, listener), key)
        for stand_in in STAND_INS
        for key in (f"Autograd{backend}", backend)
        if key != backend
        or stand_in.is_composite
        or (
            not stand_in.only_compiled
            and torch._C._dispatch_has_computed_kernel_for_dispatch_key(stand_in.op.name(), key)
        )
    ]
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for op, kernel, key in kernels:
            library.impl(op, kernel, key, with_keyset=True, allow_override=True)
    _forget_dispatch()

    def uninstall() -> None:
        library._destroy()
        _forget_dispatch()

    return uninstall
