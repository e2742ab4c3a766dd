"""Attention and embedding for PyTorch that give the same bits every run."""

from .attention import flash_attn_func, flash_attn_varlen_func
from .rows import Embedding, embedding

__all__ = [
    "Embedding",
    "embedding",
    "flash_attn_func",
    "flash_attn_varlen_func",
    "register_transformers",
]


def register_transformers() -> None:
    """Let transformers' models take attn_implementation="isograd"."""
    from transformers import AttentionInterface, AttentionMaskInterface

    from .transformers_attention import attention_forward
    from .transformers_load import NAME, install
    from .transformers_mask import make_mask

    AttentionInterface.register(NAME, attention_forward)
    AttentionMaskInterface.register(NAME, make_mask)
    install()
