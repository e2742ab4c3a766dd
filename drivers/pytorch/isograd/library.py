"""Loads the compiled ops, and joins each to autograd, the compiler and torch.func."""

import ctypes
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad
from torch.utils._pytree import tree_leaves, tree_map

_FOLDER = Path(__file__).parent
# The binding asks for the library by its soname, and gets the one that is loaded.
ctypes.CDLL(os.environ.get("ISOGRAD_LIBRARY") or str(_FOLDER / "libisograd.so"))
BINDING = ctypes.CDLL(str(_FOLDER / "libisograd_torch.so"))
_KERNELS = torch.library.Library("isograd", "FRAGMENT")

_KINDS = (ValueError, IndexError, NotImplementedError, torch.OutOfMemoryError)
_ERRORS = {kind.__name__: kind for kind in _KINDS}

Function = Callable[..., Any]


def wide_type(tensor: torch.Tensor) -> torch.dtype:
    """The type of the LSE, sinks, slopes and weights that go with a tensor."""
    return torch.float64 if tensor.dtype == torch.float64 else torch.float32


def autocast(tensor: torch.Tensor) -> torch.Tensor:
    kind = tensor.device.type
    eligible = tensor.is_floating_point() and tensor.dtype != torch.float64
    if eligible and kind in ("cpu", "cuda") and torch.is_autocast_enabled(kind):
        return tensor.to(torch.get_autocast_dtype(kind))
    return tensor


def is_transformed() -> bool:
    """Whether a tracer, a function of torch.func or forward mode has to see each op."""
    return bool(
        torch.compiler.is_compiling()
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or torch._C._is_tracing()
    )


def needs_gradients(*arguments: Any) -> bool:
    return bool(torch.is_grad_enabled() and torch._C._any_requires_grad(*arguments))


def raise_as_named(error: Exception) -> None:
    """Raise the exception whose name ends the message of a compiled op, if one does."""
    message, _, name = str(error).rpartition(" [")
    if kind := _ERRORS.get(name.removesuffix("]")):
        raise kind(message) from None


def run_kernel(op: Any, *arguments: Any) -> Any:
    """Call an op past autograd."""
    try:
        with torch._C._AutoDispatchBelowAutograd():
            return op._op(*arguments)
    except Exception as error:
        raise_as_named(error)
        raise


def _refuse_tangents(name: str, arguments: tuple[Any, ...]) -> None:
    """An op would drop them, and they would then read as zeros."""
    if forward_ad._current_level >= 0 and any(
        isinstance(value, torch.Tensor) and forward_ad.unpack_dual(value).tangent is not None
        for value in arguments
    ):
        raise NotImplementedError(
            f"isograd: {name} has no forward-mode derivative (jvp, jacfwd, dual tensors); "
            "use reverse mode, or PyTorch's own function"
        )


def _allocate_checked(name: str, allocate: Function, *arguments: Any) -> Any:
    """One meta tensor sends a call here, which would leave results on another device unwritten."""
    results = allocate(*arguments)
    if any(isinstance(value, torch.Tensor) and value.is_meta for value in arguments):
        for result in tree_leaves(results):
            if not result.is_meta:
                raise ValueError(
                    f"isograd: {name} got tensors on {result.device} and meta; expected one device"
                )
    return results


def _run_each(op: Any, info: Any, axes: tuple[Any, ...], *arguments: Any) -> tuple[Any, Any]:
    """The rule for vmap."""

    def member(index: int) -> Any:
        pairs = zip(arguments, axes, strict=True)
        return op(*(x.select(axis, index) if isinstance(axis, int) else x for x, axis in pairs))

    results = tree_map(lambda *parts: torch.stack(parts), *map(member, range(info.batch_size)))
    return results, tree_map(lambda _: 0, results)


def _make_nodes(
    name: str, op: Any, save: Function | None, differentiate: Function | None
) -> tuple[Function, Function]:
    """Functions that run the op and record it: for autograd, and for one level of torch.func."""

    def forward(ctx: Any, *arguments: Any) -> Any:
        if torch._C._are_functorch_transforms_active():
            # The levels outside this one have to see the op too.
            with torch.enable_grad(), forward_ad._set_fwd_grad_enabled(True):
                results = run_kernel(op, *arguments)
        else:
            results = run_kernel(op, *arguments)
        if save is not None:
            save(ctx, arguments, results)
        return tuple(results) if isinstance(results, list) else results

    def backward(ctx: Any, *d_results: Any) -> tuple[Any, ...]:
        if differentiate is None:
            raise RuntimeError(f"isograd: {name} has no autograd formula, so no second derivative")
        gradients = differentiate(ctx, *d_results)
        return (*gradients, *[None] * (len(ctx.needs_input_grad) - len(gradients)))

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    title = f"Isograd{name.title().replace('_', '')}"
    node: Any = type(title, (torch.autograd.Function,), methods)
    level: Any = type(title, (torch.autograd.function._SingleLevelFunction,), methods)
    # Function.apply would only look for transforms, which takes as long as a small call.
    return super(torch.autograd.Function, node).apply, level.apply


def define_op(
    name: str,
    allocate: Function,
    save: Function | None = None,
    differentiate: Function | None = None,
) -> Function:
    """Complete torch.ops.isograd.NAME, and give a function that calls it by the shortest way.

    Tracing calls `allocate`, which only makes the results. `differentiate` gives the gradients of
    the first arguments. The last arguments may be missing where they have their defaults.
    """
    op = getattr(torch.ops.isograd, name).default
    record, record_level = _make_nodes(name, op, save, differentiate)
    gives_list = isinstance(op._schema.returns[0].type, torch.ListType)

    def autograd_kernel(*arguments: Any) -> Any:
        _refuse_tangents(name, arguments)
        if not needs_gradients(*arguments):
            return run_kernel(op, *arguments)
        if torch._C._are_functorch_transforms_active():
            with enable_single_level_autograd_function():
                results = record_level(*arguments)
        else:
            results = record(*arguments)
        return list(results) if gives_list else results

    def call(*arguments: Any) -> Any:
        if is_transformed():
            return op(*arguments)
        if needs_gradients(*arguments):
            return record(*arguments)
        return run_kernel(op, *arguments)

    torch.library.register_fake(op, partial(_allocate_checked, name, allocate), lib=_KERNELS)
    torch.library.register_vmap(op, partial(_run_each, op), lib=_KERNELS)
    _KERNELS.impl(op, torch._disable_dynamo(autograd_kernel), "Autograd")
    return call
