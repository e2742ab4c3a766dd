"""The implementations that are compared, behind one interface."""

import ctypes
import importlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import binding
import torch
from problem import Problem
from torch.nn.attention import SDPBackend, sdpa_kernel

ISOGRAD = "isograd"
FA3_MODULE = "flash_attn_interface"

# A pass enqueues its kernels and returns its results by name, in [B, S, H, D].
Pass = Callable[[], dict[str, torch.Tensor]]
Passes = dict[str, Pass]


@dataclass(frozen=True)
class Peer:
    """An implementation. The forward of `prepare`'s passes runs before their backward."""

    name: str
    prepare: Callable[[Problem], Passes]
    deterministic: bool
    directions: tuple[str, ...] = ("forward", "backward")


def _isograd(library: ctypes.CDLL, problem: Problem) -> Passes:
    row, device = problem.row, problem.q.device
    inputs = {"q": problem.q, "k": problem.k, "v": problem.v}
    o, dq, dk, dv = (torch.full_like(t, math.nan) for t in (problem.q, *inputs.values()))
    lse = torch.empty((row.b, row.h, row.s), dtype=torch.float32, device=device)
    tensors = inputs | {"o": o, "lse": lse}
    attention = binding.Attention(
        mask=binding.MASKS[row.mask], **{name: binding.view(t) for name, t in tensors.items()}
    )
    gradients = {"d_o": problem.d_o, "dq": dq, "dk": dk, "dv": dv}
    grads = binding.AttentionGrads(**{name: binding.view(t) for name, t in gradients.items()})
    call_forward = binding.Call(library, "ig_attention_forward", device, attention)
    call_backward = binding.Call(library, "ig_attention_backward", device, attention, grads)

    def forward() -> dict[str, torch.Tensor]:
        call_forward()
        return {"O": tensors["o"]}  # through `tensors`, which keeps LSE alive

    def backward() -> dict[str, torch.Tensor]:
        call_backward()
        return {"dQ": dq, "dK": dk, "dV": dv}

    return {"forward": forward, "backward": backward}


def _sdpa(backend: SDPBackend, problem: Problem, *, deterministic: bool) -> Passes:
    """Use PyTorch's own call, and then its backward node directly, without the autograd engine."""
    q, k, v = (t.transpose(1, 2).requires_grad_() for t in (problem.q, problem.k, problem.v))
    d_o = problem.d_o.transpose(1, 2)

    def attend() -> torch.Tensor:
        with sdpa_kernel(backend):
            return torch.nn.functional.scaled_dot_product_attention(
                q, k, v, is_causal=problem.row.causal, enable_gqa=problem.row.hk != problem.row.h
            )

    node: Any = attend().grad_fn

    def backward() -> dict[str, torch.Tensor]:
        torch.set_deterministic_debug_mode("error" if deterministic else "default")
        try:
            with torch.no_grad():
                dq, dk, dv = (t.transpose(1, 2) for t in node(d_o)[:3])
        finally:
            torch.set_deterministic_debug_mode("default")
        return {"dQ": dq, "dK": dk, "dV": dv}

    return {"forward": lambda: {"O": attend().detach().transpose(1, 2)}, "backward": backward}


def _fa3(problem: Problem, *, deterministic: bool) -> Passes:
    attend = partial(
        importlib.import_module(FA3_MODULE).flash_attn_func,
        *(t.detach().requires_grad_() for t in (problem.q, problem.k, problem.v)),
        causal=problem.row.causal,
        deterministic=deterministic,
    )
    o = attend()

    def backward() -> dict[str, torch.Tensor]:
        with torch.no_grad():
            dq, dk, dv = o.grad_fn.apply(problem.d_o)[:3]
        return {"dQ": dq, "dK": dk, "dV": dv}

    return {"forward": lambda: {"O": attend().detach()}, "backward": backward}


def all_peers(library: ctypes.CDLL) -> dict[str, Peer]:
    """Return every implementation by its name on the command line."""
    # Deterministic mode would also fill each new tensor with NaN, at the peer's cost.
    torch.utils.deterministic.fill_uninitialized_memory = False
    cudnn = partial(_sdpa, SDPBackend.CUDNN_ATTENTION)
    fa2 = partial(_sdpa, SDPBackend.FLASH_ATTENTION)

    def unordered(name: str, prepare: Callable[..., Passes]) -> Peer:
        return Peer(name, partial(prepare, deterministic=False), deterministic=False)

    def ordered(name: str, prepare: Callable[..., Passes]) -> Peer:
        prepare = partial(prepare, deterministic=True)
        return Peer(f"{name} determ.", prepare, deterministic=True, directions=("backward",))

    return {
        ISOGRAD: Peer(ISOGRAD, partial(_isograd, library), deterministic=True),
        "cudnn": unordered("cuDNN", cudnn),
        "fa2": unordered("FA2", fa2),
        "fa2-det": ordered("FA2", fa2),
        "fa3": unordered("FA3", _fa3),
        "fa3-det": ordered("FA3", _fa3),
    }
