"""The calls of include/isograd.h, through ctypes. The fields follow its order."""

import ctypes
from ctypes import c_bool, c_double, c_int, c_int32, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path

import torch

BUILD = Path(__file__).resolve().parents[2] / "build" / "cuda"
DTYPES = {
    torch.float32: 1,
    torch.float16: 2,
    torch.bfloat16: 3,
    torch.int32: 5,
    torch.int64: 6,
    torch.uint8: 7,
}
MASKS = {"none": 0, "causal": 1, "window": 2}
BACKENDS = {"cuda": 0, "cpu": 1, "portable": 2}
CUDA_ERROR = 5


def _fields(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


class Tensor(ctypes.Structure):
    """ig_tensor."""

    _fields_ = (
        ("data", c_void_p),
        ("dtype", c_int),
        ("ndim", c_int32),
        *_fields(c_int64 * 4, "shape strides"),
    )


class Context(ctypes.Structure):
    """ig_context."""

    _fields_ = (
        ("size", c_size_t),
        ("backend", c_int),
        ("max_sms", c_int32),
        *_fields(c_void_p, "stream workspace"),
        ("workspace_bytes", c_size_t),
        ("faults", c_void_p),
    )


class Attention(ctypes.Structure):
    """ig_attention."""

    _fields_ = (
        ("size", c_size_t),
        *_fields(Tensor, "q k v o lse"),
        *_fields(c_double, "scale softcap"),
        *_fields(c_int, "mask align"),
        *_fields(c_int64, "window_left window_right sink_tokens"),
        ("block_mask", Tensor),
        *_fields(c_int32, "block_q block_k"),
        *_fields(Tensor, "sink bias alibi cu_seqlens_q cu_seqlens_k"),
        *_fields(c_int64, "max_seqlen_q max_seqlen_k"),
        *_fields(Tensor, "seqlens_q seqlens_k"),
        ("dropout", c_double),
        *_fields(c_uint64, "seed offset"),
        ("rng", Tensor),
        *_fields(c_int64, "batch_start head_start q_start k_start"),
        ("kv_splits", c_int32),
        ("max_logit", Tensor),
    )


class AttentionGrads(ctypes.Structure):
    """ig_attention_grads."""

    _fields_ = (
        ("size", c_size_t),
        ("accumulate", c_bool),
        *_fields(Tensor, "d_o d_lse dq dk dv d_sink d_bias"),
    )


class Rows(ctypes.Structure):
    """ig_rows."""

    _fields_ = (
        ("size", c_size_t),
        *_fields(Tensor, "table ids values weights"),
        *_fields(c_bool, "has_padding_id mean overwrite"),
        ("padding_id", c_int64),
        ("stochastic_rounding", c_bool),
        *_fields(c_uint64, "seed offset"),
        ("rng", Tensor),
    )


def view(tensor: torch.Tensor) -> Tensor:
    """Describe a tensor, which the caller keeps alive."""
    return Tensor(
        tensor.data_ptr(), DTYPES[tensor.dtype], tensor.ndim, tuple(tensor.shape), tensor.stride()
    )


class RefusedError(Exception):
    """The implementation would not take the call."""


def _require(library: ctypes.CDLL, status: int) -> None:
    if status:
        kind = RuntimeError if status == CUDA_ERROR else RefusedError
        raise kind(library.ig_last_error().decode())


class Call:
    """One function of the library with its arguments and workspace, on the default stream."""

    def __init__(
        self, library: ctypes.CDLL, name: str, backend: str, *structs: ctypes.Structure
    ) -> None:
        self._library = library
        self._function = library[name]
        context = Context(backend=BACKENDS[backend])
        for struct in (context, *structs):
            struct.size = ctypes.sizeof(struct)
        self._arguments = [ctypes.byref(struct) for struct in (context, *structs)]
        size = c_size_t()
        if name != "ig_gather":
            _require(library, library[f"{name}_workspace"](*self._arguments, ctypes.byref(size)))
        self._workspace = torch.empty(size.value, dtype=torch.uint8, device="cuda")
        context.workspace = self._workspace.data_ptr()
        context.workspace_bytes = size.value

    def __call__(self) -> None:
        _require(self._library, self._function(*self._arguments))


def dropout_mask(
    library: ctypes.CDLL, q: torch.Tensor, dropout: float, sequence: int, first_head: int
) -> torch.Tensor:
    """Return the keep bits, [heads, S, S], of one sequence's queries q, [1, S, heads, D]."""
    _, length, heads, _ = q.shape
    keep = torch.empty((1, heads, length, length), dtype=torch.uint8, device=q.device)
    context = Context(size=ctypes.sizeof(Context))
    attention = Attention(
        size=ctypes.sizeof(Attention),
        **dict.fromkeys("qkv", view(q)),
        dropout=dropout,
        batch_start=sequence,
        head_start=first_head,
    )
    arguments = map(ctypes.byref, (context, attention, view(keep)))
    _require(library, library.ig_attention_dropout_mask(*arguments))
    return keep[0]


def load(path: Path) -> ctypes.CDLL:
    """Open libisograd.so."""
    library = ctypes.CDLL(str(path.resolve()))
    library.ig_last_error.restype = ctypes.c_char_p
    return library
