"""The short way for attention that has no option but a causal mask and a scale.

A small call's time is the host's, and a backward in Python doubles it. The stable ABI has no way
to define a gradient in C++. But PyTorch has a fused attention op, with such a gradient, that it
leaves to others to serve. So the binding serves it. The library gets the same call either way.
"""

from typing import Any

import torch

from .attention_ops import new_like
from .library import BINDING, autocast, is_transformed, needs_gradients, raise_as_named

_FUSED = "_scaled_dot_product_fused_attention_overrideable"
_SEQ_FIRST = -1.0  # as the op's dropout. Transposing would cost a small call half as much again.
_SCHEMAS = {
    _FUSED: "(Tensor query, Tensor key, Tensor value, Tensor? attn_bias=None, float dropout_p=0., "
    "bool is_causal=False, bool return_debug_mask=False, *, float? scale=None) -> (Tensor output, "
    "Tensor logsumexp, Tensor cum_seq_q, Tensor cum_seq_k, SymInt max_q, SymInt max_k, "
    "Tensor philox_seed, Tensor philox_offset, Tensor debug_attn_mask)",
    f"{_FUSED}_backward": "(Tensor grad_out, Tensor query, Tensor key, Tensor value, "
    "Tensor attn_bias, bool[4] grad_input_mask, Tensor out, Tensor logsumexp, Tensor cum_seq_q, "
    "Tensor cum_seq_k, SymInt max_q, SymInt max_k, float dropout_p, bool is_causal, "
    "Tensor philox_seed, Tensor philox_offset, *, float? scale=None) -> (Tensor grad_query, "
    "Tensor grad_key, Tensor grad_value, Tensor grad_attn_bias)",
}


def _is_free(name: str, schema: str) -> bool:
    """These ops are outside the stable ABI, so a later PyTorch may change them, or serve them."""
    schemas = [str(found) for found in torch._C._jit_get_schemas_for_operator(f"aten::{name}")]
    return schemas == [f"aten::{name}{schema}"] and not any(
        torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", key)
        for key in ("CPU", "CUDA")
    )


def _new_gradients(*arguments: Any, **_: Any) -> tuple[Any, ...]:
    operands, dropout = arguments[1:4], arguments[12]
    if dropout == _SEQ_FIRST:
        return *(tensor.new_empty(tensor.shape) for tensor in operands), None
    return *(new_like(tensor, tensor.shape[3]) for tensor in operands), None


_infer = torch.ops.isograd.plain_inference.default._op
_train: Any = None
_KERNELS = torch.library.Library("isograd", "FRAGMENT")
_KERNELS.impl("plain_inference", torch.library.fallthrough_kernel, "Autograd")
if all(_is_free(name, schema) for name, schema in _SCHEMAS.items()):
    BINDING.isograd_serve_fused_attention()
    _train = getattr(torch.ops.aten, _FUSED).default._op
    # Compiled autograd traces the backward of an eager call.
    _FAKES = torch.library.Library("aten", "IMPL")
    _FAKES.impl(f"{_FUSED}_backward", _new_gradients, "Meta", allow_override=True)


def attend(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    heads_first: bool,
    causal: bool,
    scale: float | None,
) -> Any:
    """Give O, or None if the call has to go the general way.

    A causal mask aligns top-left with `heads_first`, and otherwise bottom-right.
    """
    if (
        is_transformed()
        or not type(q) is type(k) is type(v) is torch.Tensor
        or not (q.is_cuda or q.is_cpu)
        or scale == 0
        or torch._C._len_torch_dispatch_stack()  # A mode, such as a checkpoint's, knows our op.
    ):
        return None
    learns = needs_gradients(q, k, v)
    if learns and _train is None:
        return None
    if torch._C._is_any_autocast_enabled():
        q, k, v = autocast(q), autocast(k), autocast(v)
    try:
        if not learns:
            return _infer(q, k, v, heads_first, causal, scale)
        return _train(q, k, v, None, 0.0 if heads_first else _SEQ_FIRST, causal, scale=scale)[0]
    except Exception as error:
        raise_as_named(error)
        raise
