"""Lets a top-k layer of latent attention attend to its latents, which all its heads share.

Such a layer expands each latent c to a key Wk c and a value Wv c for every head. Since
q . Wk c = Wk' q . c, and a weighted sum commutes with Wv, the two matrices can go to the queries
and to the output instead. A query then gathers each key once, and not once for each head.
"""

from collections.abc import Callable
from functools import wraps
from types import SimpleNamespace
from typing import Any

import torch

from . import transformers_source as source

_MOST_DIM, _MOST_DIM_V = 576, 512
# Our `expand_kv` for each admitted class. A subclass has other code, so it is judged on its own.
_WRAPPERS: dict[type, Callable[..., Any]] = {}


def _matrices(layer: Any) -> tuple[torch.Tensor, ...]:
    """Wk and Wv, each [heads, dim, rank]."""
    dims = [layer.qk_nope_head_dim, layer.v_head_dim]
    return tuple(layer.kv_b_proj.weight.unflatten(0, (-1, sum(dims))).split(dims, 1))


def _expands_as_assumed(kind: Any) -> bool:
    """Try the class's own method on small integers. The layer's weights may not be loaded yet."""

    def counting(*shape: int) -> torch.Tensor:
        count = torch.Size(shape).numel()
        return torch.arange(-3, count - 3, dtype=torch.float64, device="cpu").view(shape)

    def project(latents: torch.Tensor) -> torch.Tensor:
        return latents @ weight.T

    weight, latents, rotary = counting(2 * (3 + 4), 5), counting(2, 1, 7, 5), counting(2, 1, 7, 6)
    project.weight = weight  # type: ignore[attr-defined]
    layer = SimpleNamespace(kv_b_proj=project, qk_nope_head_dim=3, v_head_dim=4, qk_rope_head_dim=6)
    keys, values = (latents @ matrix.mT for matrix in _matrices(layer))
    expected = (torch.cat([keys, rotary.expand(-1, 2, -1, -1)], -1), values)
    try:
        found = kind.expand_kv(layer, latents, rotary)
        return all(torch.equal(*pair) for pair in zip(found, expected, strict=True))
    except Exception:  # It needs more than a plain expansion does.
        return False


def _is_bare_matrix(projection: torch.nn.Module) -> bool:
    """An adapter, a quantiser, a hook or a shard would be skipped by a product with the weight."""
    return (
        type(projection) is torch.nn.Linear
        and projection.bias is None
        and type(projection.weight) in (torch.nn.Parameter, torch.Tensor)
        and "forward" not in projection.__dict__
        and not (projection._forward_pre_hooks or projection._forward_hooks)
        and not (projection._backward_pre_hooks or projection._backward_hooks)
    )


def keeps_latents(layer: Any) -> bool:
    """Whether the layer's K and V, and so its cache, are the latents."""
    kind = type(layer)
    return bool(
        kind in _WRAPPERS
        and kind.expand_kv is _WRAPPERS[kind]
        and layer.config._attn_implementation == "isograd"
        and "expand_kv" not in layer.__dict__
        and _is_bare_matrix(layer.kv_b_proj)
        and layer.kv_b_proj.in_features <= min(_MOST_DIM_V, _MOST_DIM - layer.qk_rope_head_dim)
    )


def _unless_absorbed(expand: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(expand)
    def expand_kv(layer: Any, latents: torch.Tensor, rotary: torch.Tensor) -> Any:
        if keeps_latents(layer):
            return torch.cat([latents, rotary], -1), latents
        return expand(layer, latents, rotary)

    return expand_kv


def admit(kind: Any) -> None:
    """Wrap the expansion of a class of layers whose code shows that it can be left out."""
    is_candidate = kind not in _WRAPPERS and source.only_attends_to_expansion(kind)
    if is_candidate and _expands_as_assumed(kind):
        kind.expand_kv = _WRAPPERS[kind] = _unless_absorbed(kind.expand_kv)


def absorbed(layer: Any, query: torch.Tensor) -> torch.Tensor:
    """The queries, [batch, heads, seq, dim], that give the same scores against the latents."""
    matrix, _ = _matrices(layer)
    plain, rotary = query.transpose(1, 2).split([matrix.shape[1], layer.qk_rope_head_dim], -1)
    latent = torch.einsum("bshd,hdr->bshr", plain, matrix)
    return torch.cat([latent, rotary.to(latent.dtype)], -1).transpose(1, 2)


def expanded(layer: Any, out: torch.Tensor) -> torch.Tensor:
    """The output, [batch, seq, heads, dim], from each head's weighted sum of latents."""
    return torch.einsum("bshr,hdr->bshd", out, _matrices(layer)[1])
