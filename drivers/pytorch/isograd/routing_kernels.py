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
_FLOATS = (torch.float32, torch.float16, torch.bfloat16)
_MOST_DIM, _MOST_DIM_V = 576, 512
# It is told an op's name, and why that was left to PyTorch, or None.
Listener = Callable[[str, str | None], None]


def _is_traced(tensor: torch.Tensor) -> bool:
    return type(tensor) is not torch.Tensor and is_fake(tensor)


def _require_served(tensor: torch.Tensor) -> None:
    """The library would refuse too, but in a compiled graph that is too late to leave the call."""
    if tensor.dtype not in _FLOATS and not (tensor.dtype == torch.float64 and tensor.is_cpu):
        raise NotImplementedError(f"it gets {tensor.dtype} on {tensor.device.type}")


def _attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> torch.Tensor:
    flags = torch.backends.cuda
    if not (
        flags.flash_sdp_enabled() or flags.mem_efficient_sdp_enabled() or flags.cudnn_sdp_enabled()
    ):
        raise NotImplementedError("the program asks for PyTorch's math backend")
    if _is_traced(query):
        if not (0 < query.shape[-1] <= _MOST_DIM and 0 < value.shape[-1] <= _MOST_DIM_V):
            raise NotImplementedError(f"the limits are dim {_MOST_DIM}, and {_MOST_DIM_V} for V")
        if dropout_p >= 1:
            raise NotImplementedError("its dropout is 1")
        if dropout_p and compiler_may_recompute():
            raise NotImplementedError(
                "under a memory budget the compiler could draw its dropout twice; "
                "call isograd.scaled_dot_product_attention instead"
            )
    arguments = (query, key, value, attn_mask, dropout_p, is_causal)
    return scaled_dot_product_attention(*arguments, **options)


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


def _are_masks(indices: list[Any]) -> list[bool]:
    return [index.dtype in (torch.bool, torch.uint8) for index in indices if index is not None]


def _accumulates(_: Any, indices: list[Any], __: Any, accumulate: bool = False) -> bool:
    return accumulate and not all(_are_masks(indices))  # A mask names no element twice.


def _index_put(input: torch.Tensor, indices: list[Any], values: torch.Tensor, _: bool) -> Any:
    if any(_are_masks(indices)):
        raise NotImplementedError("it mixes masks with integer indices")
    return indexed.index_accumulate(input, indices, values)


def _index_put_(input: torch.Tensor, *arguments: Any) -> Any:
    return input.copy_(_index_put(input, *arguments))


def _scatters_sums(
    input: Any, dim: int, index: torch.Tensor, src: Any, reduce: str = "sum", **_: Any
) -> bool:
    return reduce not in ("amin", "amax") and not indexed.surely(index.numel() == 0)


def _scatter_reduce(in_place: bool) -> Callable[..., Any]:
    def reduce(
        input: torch.Tensor,
        dim: int,
        index: torch.Tensor,
        src: torch.Tensor,
        reduce: str,
        include_self: bool = True,
    ) -> Any:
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
    """`applies` is false of a call that repeats as it is."""

    op: Any
    name: str
    run: Callable[..., Any]
    applies: Callable[..., bool] = lambda *_, **__: True
    # PyTorch builds such an op from others, and has no gradient for the op itself.
    is_composite: bool = False
    only_compiled: bool = False


_FUSED = (
    aten._scaled_dot_product_flash_attention,
    aten._scaled_dot_product_efficient_attention,
    aten._scaled_dot_product_cudnn_attention,
    aten._scaled_dot_product_flash_attention_for_cpu,
    aten._native_multi_head_attention,
    aten._transformer_encoder_layer_fwd,
    aten._flash_attention_forward,
    aten._efficient_attention_forward,
)
STAND_INS = (
    StandIn(aten.scaled_dot_product_attention.default, "attention", _attention, is_composite=True),
    StandIn(aten.embedding_dense_backward.default, "embedding", _embedding_backward),
    StandIn(aten.embedding_bag.default, "embedding_bag", _embedding_bag, is_composite=True),
    StandIn(aten.embedding_bag.padding_idx, "embedding_bag", _embedding_bag, is_composite=True),
    StandIn(aten.index_add.default, "index_add", indexed.index_add),
    StandIn(aten.index_add_.default, "index_add", indexed.index_add_),
    StandIn(aten.scatter_add.default, "scatter_add", indexed.scatter_add, _scatters_sums),
    StandIn(aten.scatter_add_.default, "scatter_add", indexed.scatter_add_, _scatters_sums),
    StandIn(aten.scatter_reduce.two, "scatter_reduce", _scatter_reduce(False), _scatters_sums),
    StandIn(aten.scatter_reduce_.two, "scatter_reduce", _scatter_reduce(True), _scatters_sums),
    StandIn(aten.scatter.reduce, "scatter", _scatter_reduce(False), _scatters_sums),
    StandIn(aten.scatter_.reduce, "scatter", _scatter_reduce(True), _scatters_sums),
    # Uncompiled, PyTorch sorts these indices, and repeats.
    StandIn(aten.index_put.default, "index_put", _index_put, _accumulates, only_compiled=True),
    StandIn(aten.index_put_.default, "index_put", _index_put_, _accumulates, only_compiled=True),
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
        is_ours = not indexed.is_exact(first) and (not only_traced or _is_traced(first))
        if is_ours and stand_in.applies(first, *arguments, **options):
            try:
                if only_traced and sharded.is_sharded(first):
                    raise NotImplementedError("it is compiled, and gets a DTensor")
                _require_served(first)
                result = stand_in.run(first, *arguments, **options)
            except (ValueError, NotImplementedError) as error:
                # If the call is wrong, PyTorch says so in its own words.
                result = original.call_boxed(keys, first, *arguments, **options)
                listener(stand_in.name, str(error).removeprefix("isograd: "))
                return result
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
