"""Attention, embeddings and indexed sums for PyTorch that give the same bits every run."""

from .attention import (
    flash_attn_func,
    flash_attn_kvpacked_func,
    flash_attn_qkvpacked_func,
    flash_attn_varlen_func,
    flash_attn_varlen_kvpacked_func,
    flash_attn_varlen_qkvpacked_func,
)
from .indexed import index_add, index_add_, scatter_add, scatter_add_
from .kvcache import flash_attn_with_kvcache
from .problem import document_ranges
from .routing import Routing, route
from .rows import Embedding, EmbeddingBag, embedding, embedding_bag, moe_combine
from .sdpa import scaled_dot_product_attention

__all__ = [
    "Embedding",
    "EmbeddingBag",
    "Routing",
    "document_ranges",
    "embedding",
    "embedding_bag",
    "flash_attn_func",
    "flash_attn_kvpacked_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_varlen_kvpacked_func",
    "flash_attn_varlen_qkvpacked_func",
    "flash_attn_with_kvcache",
    "index_add",
    "index_add_",
    "moe_combine",
    "register_transformers",
    "route",
    "scaled_dot_product_attention",
    "scatter_add",
    "scatter_add_",
]


def register_transformers() -> None:
    """Let transformers' models take attn_implementation="isograd"."""
    from .transformers_load import register

    register()
