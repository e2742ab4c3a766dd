"""The implementations that are compared, behind one interface."""

import ctypes
import importlib
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import binding
import torch
from plan import DIRECTIONS, Row
from problem import Problem
from torch.nn.attention import SDPBackend, sdpa_kernel

ISOGRAD = "isograd"
FA3_MODULE = "flash_attn_interface"
MOST_GRID_ROWS = 65535
FA3_WIDEST_ORDERED_DIM = 192
GRADIENT_FIELDS = {"dQ": "dq", "dK": "dk", "dV": "dv", "dSink": "d_sink", "dBias": "d_bias"}

# A pass enqueues its kernels and returns its results by name, laid out as the inputs are.
Pass = Callable[[], dict[str, torch.Tensor]]
Passes = dict[str, Pass]


@dataclass(frozen=True)
class Peer:
    """An implementation. The forward of `prepare`'s passes runs before their backward."""

    name: str
    prepare: Callable[[Problem], Passes]
    deterministic: bool
    serves: Callable[[Row], bool]
    directions: tuple[str, ...] = DIRECTIONS


def _isograd(library: ctypes.CDLL, problem: Problem) -> Passes:
    row = problem.row
    batch, seq, heads, _ = problem.q.shape
    lse = torch.empty((batch, heads, seq), dtype=torch.float32, device=problem.q.device)
    tensors = {"o": torch.full_like(problem.d_o, math.nan), "lse": lse}
    tensors |= {name: getattr(problem, name) for name in ("q", "k", "v", "sink", "bias", "alibi")}
    tensors |= problem.places | ({} if problem.padding is None else {"bias": problem.padding})
    if problem.pattern:
        tensors |= problem.pattern.fields(row.spelling, problem.q.dtype)
    block = int(row.spelling == "booleans")
    attention = binding.Attention(
        mask=binding.MASKS["window" if row.window else row.mask],
        window_left=max(row.window - 1, 0),
        block_q=block,
        block_k=block,
        softcap=row.softcap,
        dropout=row.dropout,
        max_seqlen_q=max(row.query_lengths),
        max_seqlen_k=row.s,
        **{name: binding.view(t) for name, t in tensors.items() if t is not None},
    )
    gradients = {name: t.new_full(t.shape, math.nan) for name, t in problem.learned.items()}
    grads = binding.AttentionGrads(
        d_o=binding.view(problem.d_o),
        **{GRADIENT_FIELDS[name]: binding.view(t) for name, t in gradients.items()},
    )
    # Each is made at its first use, so that a refused backward leaves the forward standing.
    call_forward, call_backward = (
        cache(partial(binding.Call, library, f"ig_attention_{name}", row.backend, *structs))
        for name, structs in (("forward", [attention]), ("backward", [attention, grads]))
    )

    def forward() -> dict[str, torch.Tensor]:
        call_forward()()
        return {"O": tensors["o"]}  # through `tensors`, which keeps LSE alive

    def backward() -> dict[str, torch.Tensor]:
        call_backward()()
        return gradients

    return {"forward": forward, "backward": backward}


def _sdpa(backend: SDPBackend, problem: Problem, *, deterministic: bool) -> Passes:
    """Use PyTorch's own call, and then its backward node directly, without the autograd engine."""
    row = problem.row
    q, k, v = (t.transpose(1, 2).requires_grad_() for t in (problem.q, problem.k, problem.v))
    d_o = problem.d_o.transpose(1, 2)
    padded = row.b * row.h * (q.shape[2] + 127) * (row.d + 63)
    if backend == SDPBackend.FLASH_ATTENTION and padded >= 2**31:
        raise binding.RefusedError("its backward can fault from 2^31 elements on")
    bias = None if problem.bias is None else problem.bias.detach().requires_grad_()
    mask = problem.padding if bias is None else bias

    def attend(*, training: bool) -> torch.Tensor:
        with sdpa_kernel(backend), torch.set_grad_enabled(training):
            return torch.nn.functional.scaled_dot_product_attention(
                q, k, v, mask, row.dropout, is_causal=row.causal, enable_gqa=row.hk != row.h
            )

    @cache
    def first_call(*, training: bool) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # of every backend that was not chosen
                return attend(training=training).grad_fn
        except RuntimeError as error:
            if "No available kernel" in str(error) or "No viable backend" in str(error):
                raise binding.RefusedError("PyTorch's backend does not serve this case") from error
            raise

    # A server decodes without gradients, and a backend may then choose a faster kernel.
    trains = not row.decodes
    first_call(training=trains)

    def forward() -> dict[str, torch.Tensor]:
        return {"O": attend(training=trains).detach().transpose(1, 2)}

    def backward() -> dict[str, torch.Tensor]:
        node = first_call(training=True)
        torch.set_deterministic_debug_mode("error" if deterministic else "default")
        try:
            with torch.no_grad():
                outputs = node(d_o)
                dq, dk, dv = (t.transpose(1, 2) for t in outputs[:3])
                # The node gives each sequence its own bias gradient, for autograd to sum.
                shared = {} if bias is None else {"dBias": outputs[3].sum(0, keepdim=True)}
                if shared and row.causal:  # it leaves the tiles that it skips unwritten
                    shared["dBias"].tril_()
        finally:
            torch.set_deterministic_debug_mode("default")
        return {"dQ": dq, "dK": dk, "dV": dv} | shared

    return {"forward": forward, "backward": backward}


def _fa3(problem: Problem, *, deterministic: bool) -> Passes:
    if problem.row.b > MOST_GRID_ROWS:
        raise binding.RefusedError("it ends the process if the batch exceeds a grid")
    if deterministic and problem.row.d > FA3_WIDEST_ORDERED_DIM:
        raise binding.RefusedError("it has no deterministic backward at this dim")
    attend = partial(
        importlib.import_module(FA3_MODULE).flash_attn_func,
        *(t.detach().requires_grad_() for t in (problem.q, problem.k, problem.v)),
        causal=problem.row.causal,
        deterministic=deterministic,
        # A server calls flash_attn_with_kvcache, whose default of 0 lets it choose its splits.
        num_splits=0 if problem.row.decodes else 1,
    )
    o = attend()

    def backward() -> dict[str, torch.Tensor]:
        with torch.no_grad():
            dq, dk, dv = o.grad_fn.apply(problem.d_o)[:3]
        return {"dQ": dq, "dK": dk, "dV": dv}

    return {"forward": lambda: {"O": attend().detach()}, "backward": backward}


def _flex_mask(problem: Problem) -> Callable[..., torch.Tensor]:
    """Return the function that tells FlexAttention a causal window, or a pattern's ranges."""
    if problem.pattern is None or problem.pattern.ranges is None:
        window = problem.row.window
        return lambda _batch, _head, query, key: (key <= query) & (query - key < window)
    begin, end = (bounds.contiguous() for bounds in problem.pattern.ranges[0, 0].unbind(-1))
    return lambda _batch, _head, query, key: (query >= begin[key]) & (query < end[key])


def _flex(problem: Problem, *, deterministic: bool) -> Passes:
    """Compile FlexAttention, on inputs in its own layout, [B, H, S, D]. Its mask is made once."""
    del deterministic  # it has one mode
    flex = importlib.import_module("torch.nn.attention.flex_attention")
    # A backward that is run again must not reuse the memory of what the forward saved.
    config: Any = importlib.import_module("torch._functorch.config")
    config.donated_buffer = False
    row, visible = problem.row, _flex_mask(problem)
    *inputs, d_o = (
        t.transpose(1, 2).contiguous() for t in (problem.q, problem.k, problem.v, problem.d_o)
    )
    attend = partial(
        torch.compile(flex.flex_attention, dynamic=False),
        *(t.requires_grad_() for t in inputs),
        block_mask=flex.create_block_mask(visible, None, None, row.s, row.s, device="cuda"),
        enable_gqa=row.hk != row.h,
    )
    o = attend()

    def backward() -> dict[str, torch.Tensor]:
        gradients = torch.autograd.grad(o, inputs, d_o, retain_graph=True)
        dq, dk, dv = (t.transpose(1, 2) for t in gradients)
        return {"dQ": dq, "dK": dk, "dV": dv}

    return {"forward": lambda: {"O": attend().detach().transpose(1, 2)}, "backward": backward}


def _serving(*options: str) -> Callable[[Row], bool]:
    return lambda row: row.needs <= set(options)


def all_peers(library: ctypes.CDLL) -> dict[str, Peer]:
    """Return every implementation by its name on the command line."""
    # Deterministic mode would also fill each new tensor with NaN, at the peer's cost.
    torch.utils.deterministic.fill_uninitialized_memory = False
    cudnn = partial(_sdpa, SDPBackend.CUDNN_ATTENTION)
    fa2 = partial(_sdpa, SDPBackend.FLASH_ATTENTION)
    efficient = partial(_sdpa, SDPBackend.EFFICIENT_ATTENTION)

    def unordered(name: str, prepare: Callable[..., Passes], serves: Callable[[Row], bool]) -> Peer:
        return Peer(name, partial(prepare, deterministic=False), False, serves)

    def ordered(name: str, prepare: Callable[..., Passes], serves: Callable[[Row], bool]) -> Peer:
        prepare = partial(prepare, deterministic=True)
        return Peer(f"{name} determ.", prepare, True, serves, directions=("backward",))

    def beyond_flash(row: Row) -> bool:
        return bool(row.needs) and row.needs <= {"dropout", "bias", "f32", "wide"}

    def has_flex_mask(row: Row) -> bool:
        return row.needs == {"window"} or (row.needs == {"pattern"} and bool(row.maker))

    return {
        ISOGRAD: Peer(ISOGRAD, partial(_isograd, library), True, lambda _: True),
        "cudnn": unordered("cuDNN", cudnn, _serving("dropout", "bias", "dv")),
        "fa2": unordered("FA2", fa2, _serving("dropout")),
        "fa2-det": ordered("FA2", fa2, _serving("dropout")),
        "fa3": unordered("FA3", _fa3, _serving()),
        "fa3-det": ordered("FA3", _fa3, _serving()),
        "efficient": unordered("mem-efficient", efficient, beyond_flash),
        "flex": unordered("FlexAttention", _flex, has_flex_mask),
    }
