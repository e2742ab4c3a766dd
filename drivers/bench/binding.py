"""The calls of include/isograd.h, through ctypes, planned once so that they can be timed."""

import ctypes
import sys
from ctypes import c_size_t
from pathlib import Path

import torch
from structs import BACKENDS, MASKS, WITH_WORKSPACE, Attention, AttentionGrads, Context, Rows, view

__all__ = ["BACKENDS", "MASKS", "Attention", "AttentionGrads", "Context", "Rows", "view"]

BUILD = Path(__file__).resolve().parents[2] / "build" / "cuda"
CUDA_ERROR = 5


class RefusedError(Exception):
    """The implementation would not take the call."""


def _require(library: ctypes.CDLL, status: int) -> None:
    if status:
        kind = RuntimeError if status == CUDA_ERROR else RefusedError
        raise kind(library.ig_last_error().decode())


def device_of(backend: str) -> str:
    """Return where a backend's tensors lie."""
    return "cpu" if backend == "cpu" else "cuda"


class Call:
    """One function of the library with its arguments and workspace, on the default stream."""

    def __init__(
        self, library: ctypes.CDLL, name: str, backend: str, *structs: ctypes.Structure
    ) -> None:
        self._library = library
        self._function = library[name]
        context = Context(backend=BACKENDS[backend])
        for struct in (context, *structs):
            if hasattr(struct, "size"):
                struct.size = ctypes.sizeof(struct)
        self._arguments = [ctypes.byref(struct) for struct in (context, *structs)]
        size = c_size_t()
        if name in WITH_WORKSPACE:
            _require(library, library[f"{name}_workspace"](*self._arguments, ctypes.byref(size)))
        self.workspace = torch.empty(size.value, dtype=torch.uint8, device=device_of(backend))
        context.workspace = self.workspace.data_ptr()
        context.workspace_bytes = size.value

    def __call__(self) -> None:
        _require(self._library, self._function(*self._arguments))


def dropout_mask(
    library: ctypes.CDLL, q: torch.Tensor, dropout: float, sequence: int, first_head: int
) -> torch.Tensor:
    """Return the keep bits, [heads, S, S], of one sequence's queries q, [1, S, heads, D]."""
    _, length, heads, _ = q.shape
    keep = torch.empty((1, heads, length, length), dtype=torch.uint8, device=q.device)
    attention = Attention(
        **dict.fromkeys("qkv", view(q)),
        dropout=dropout,
        batch_start=sequence,
        head_start=first_head,
    )
    Call(library, "ig_attention_dropout_mask", q.device.type, attention, view(keep))()
    return keep[0]


def key_ranges(
    library: ctypes.CDLL, maker: str, offsets: tuple[int, ...], values: tuple[int, ...]
) -> torch.Tensor:
    """Return what ig_tree_ranges or ig_prefix_lm_ranges makes, on the host."""
    ranges = torch.empty((1, 1, offsets[-1], 2), dtype=torch.int32)
    tensors = (torch.tensor(offsets), torch.tensor(values), ranges)
    _require(library, library[maker](*(ctypes.byref(view(tensor)) for tensor in tensors)))
    return ranges


def load(path: Path) -> ctypes.CDLL:
    """Open libisograd.so."""
    library = ctypes.CDLL(str(path.resolve()))
    library.ig_last_error.restype = library.ig_last_kernels.restype = ctypes.c_char_p
    return library


def load_for_gpu(program: str, path: Path) -> ctypes.CDLL:
    """Open libisograd.so for `./run bench PROGRAM`, or end that with the reason."""
    try:
        library = load(path)
    except OSError as error:
        sys.exit(f"{program}.py: {error}; './run bench {program}' builds the library")
    if not torch.cuda.is_available():
        sys.exit(f"{program}.py: the benchmark needs an NVIDIA GPU, and PyTorch found none")
    return library
