"""The structs of include/isograd.h, in its order. The benchmark links to this file too."""

import ctypes
from ctypes import c_bool, c_double, c_int, c_int32, c_int64, c_size_t, c_uint64, c_void_p

import torch

DTYPES = {
    torch.float32: 1,
    torch.float16: 2,
    torch.bfloat16: 3,
    torch.float64: 4,
    torch.int32: 5,
    torch.int64: 6,
    torch.uint8: 7,
}
MASKS = {"none": 0, "causal": 1, "window": 2}
BACKENDS = {"cuda": 0, "cpu": 1, "portable": 2}
WITH_WORKSPACE = ("ig_attention_forward", "ig_attention_backward", "ig_gather", "ig_scatter_add")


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
        *_fields(Tensor, "max_logit lse_low page_table left_pad_q left_pad_k key_ranges"),
        *_fields(Tensor, "key_ids key_weights"),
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
        ("bag_mean", c_bool),
        ("offsets", Tensor),
    )


def view(tensor: torch.Tensor) -> Tensor:
    """Describe a tensor, which the caller keeps alive."""
    return Tensor(
        tensor.data_ptr(), DTYPES[tensor.dtype], tensor.ndim, tuple(tensor.shape), tensor.stride()
    )
