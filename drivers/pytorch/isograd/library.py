"""Calls libisograd.so on PyTorch's tensors, stream and allocator."""

import ctypes
import os
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch.autograd import forward_ad

from . import structs

_ERRORS = {1: ValueError, 2: NotImplementedError}  # IG_INVALID_ARGUMENT, IG_UNSUPPORTED
_OVERRIDES = torch.library.Library("isograd", "FRAGMENT")


@cache
def _load() -> ctypes.CDLL:
    path = os.environ.get("ISOGRAD_LIBRARY") or Path(__file__).with_name("libisograd.so")
    library = ctypes.CDLL(str(path))
    library.ig_last_error.restype = ctypes.c_char_p
    return library


def _invoke(name: str, *arguments: ctypes.Structure | ctypes.c_size_t) -> None:
    library = _load()
    if status := getattr(library, name)(*map(ctypes.byref, arguments)):
        raise _ERRORS.get(status, RuntimeError)(f"isograd: {library.ig_last_error().decode()}")


def views(
    device: torch.device, tensors: Mapping[str, torch.Tensor | None]
) -> dict[str, structs.Tensor]:
    """Describe the tensors that are given, after the checks that the library cannot make."""
    given = {name: tensor for name, tensor in tensors.items() if tensor is not None}
    for name, tensor in given.items():
        if tensor.device != device:
            raise ValueError(f"isograd: {name} is on {tensor.device}; expected {device}")
        if tensor.dtype not in structs.DTYPES:
            raise ValueError(f"isograd: {name} is {tensor.dtype}, which no call takes")
        # The library would take a tensor without axes for an absent one.
        if not 1 <= tensor.ndim <= 4:
            raise ValueError(f"isograd: {name} has {tensor.ndim} axes; no call takes that")
    return {name: structs.view(tensor) for name, tensor in given.items()}


def call(
    name: str,
    device: torch.device,
    *arguments: ctypes.Structure,
    fault: Exception | None = None,
) -> None:
    """Run a function of the library. `fault` is the error for bad lengths or ids."""
    context = structs.Context(backend=structs.BACKENDS[device.type])
    for struct in (context, *arguments):
        if hasattr(struct, "size"):
            struct.size = ctypes.sizeof(struct)
    on_gpu = device.type == "cuda"
    with torch.cuda.device(device if on_gpu else -1):
        if on_gpu:
            context.stream = torch.cuda.current_stream().cuda_stream
        if name in structs.WITH_WORKSPACE:
            size = ctypes.c_size_t()
            _invoke(f"{name}_workspace", context, *arguments, size)
            workspace = torch.empty(size.value, dtype=torch.uint8, device=device)
            context.workspace, context.workspace_bytes = workspace.data_ptr(), size.value
        if fault is not None:
            faults = torch.zeros((), dtype=torch.int32, device=device)
            context.faults = faults.data_ptr()
        _invoke(name, context, *arguments)
    if fault is None:
        return
    if on_gpu:
        # As for PyTorch's own indices: reading the word here would stall the stream.
        torch._assert_async(faults == 0, str(fault))
    elif faults:
        raise fault


def _refuse_tangents(name: str, key: str) -> None:
    """A custom op drops tangents, which then read as zeros.

    The check is in the dispatcher, where each level of nested torch.func transforms passes it.
    """
    differentiable = torch.library.get_kernel(f"isograd::{name}", key)

    def checked(keys: Any, *arguments: Any) -> Any:
        if forward_ad._current_level >= 0 and any(map(_has_tangent, arguments)):
            raise NotImplementedError(
                f"isograd: {name} has no forward-mode derivative (jvp, jacfwd, dual tensors); "
                "use reverse mode, or PyTorch's own function"
            )
        return differentiable.call_boxed(keys, *arguments)

    _OVERRIDES.impl(name, checked, key, with_keyset=True)


def _has_tangent(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and forward_ad.unpack_dual(value).tangent is not None


def define_op(name: str, schema: str, run: Callable[..., Any], allocate: Callable[..., Any]) -> Any:
    """Make torch.ops.isograd.NAME. Tracing calls `allocate`, which only makes the outputs."""
    op = torch.library.custom_op(
        f"isograd::{name}", run, mutates_args=(), device_types=("cpu", "cuda"), schema=schema
    )
    op.register_fake(allocate)
    for key in ("AutogradCPU", "AutogradCUDA"):
        _refuse_tangents(name, key)
    return op
