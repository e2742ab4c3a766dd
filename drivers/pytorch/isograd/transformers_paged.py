"""transformers' interface for continuous batching, which `generate_batch` uses."""

from functools import wraps
from typing import Any

import torch
from transformers.generation.continuous_batching import ContinuousBatchingManager

from . import transformers_source as source
from .attention_ops import Storage
from .problem import attend, make_problem
from .transformers_attention import refuse_unsupported
from .transformers_host import host_of, refusal


def _pages_of(slots: torch.Tensor, offsets: torch.Tensor, longest: int, rows: int) -> torch.Tensor:
    """The page table, from the slot in the cache of each key. Its unused entries hold anything."""
    firsts = offsets[:-1, None] + torch.arange(0, longest, rows, device=slots.device)
    return slots[firsts.clamp(max=slots.shape[0] - 1)] // rows


def paged_attention_forward(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: torch.Tensor | None = None,
    cache: Any = None,
    **kwargs: Any,
) -> tuple[torch.Tensor, None]:
    """One causal call for all requests, whose new tokens lie packed in [1, heads, rows, dim]."""
    host = host_of(module)
    refuse_unsupported(host, None, kwargs)
    if cache is None:
        raise ValueError('isograd: "paged|isograd" serves only generate_batch; use "isograd"')
    if kwargs.get("indices") is not None:
        raise refusal(host.model, "a paged cache takes no indices", "Call generate")
    if host.joins_documents:
        raise refusal(host.model, f"its {host.joins_documents} would join the requests of a batch")
    chunk = getattr(getattr(module, "config", None), "attention_chunk_size", None)
    if kwargs.get("position_bias") is not None or chunk is not None:
        raise refusal(host.model, "a paged cache takes no position bias or attention chunks")

    layer, reads, writes = module.layer_idx, kwargs["read_index"], kwargs["write_index"]
    window = cache.sliding_windows[layer]  # 1 stands for none.
    offsets, longest = kwargs["cu_seq_lens_k"], kwargs["max_seqlen_k"]
    if isinstance(offsets, dict):
        kind = "full_attention" if window == 1 else "sliding_attention"
        offsets, longest = offsets[kind], longest[kind]
    group, place = cache.layer_index_to_group_indices[layer]
    if window == 1 and reads[group].numel() > 0:
        cache.update(key, value, layer, [slots[:0] for slots in reads], writes)
        k, v = (
            rows[place].unflatten(0, (-1, cache.block_size))
            for rows in (cache.key_cache, cache.value_cache)
        )
        pages = _pages_of(reads[group], offsets, longest, cache.block_size)
        storage, offsets = Storage(trusted=True, seqlens_k=offsets.diff(), page_table=pages), None
    else:
        # A window's keys lie in a ring, which the cache reads out in order.
        k, v = (rows[None] for rows in cache.update(key, value, layer, reads, writes))
        storage = Storage(trusted=True)
    sides = (-1 if window == 1 else window - 1, 0)
    problem = make_problem(
        *(
            query.transpose(1, 2),
            k,
            v,
            0.0,
            scaling,
            True,
            sides,
            softcap or 0.0,
            None,
            s_aux,
            None,
        ),
        cu_seqlens=(kwargs["cu_seq_lens_q"], offsets),
        max_seqlens=(kwargs["max_seqlen_q"], longest),
    )
    return attend(problem, storage)[0], None


def keep_attention(name: str, paged_name: str) -> None:
    """The manager would change to FlashAttention, wherever that is installed."""
    switch = ContinuousBatchingManager.switch_to_cb_friendly_attn

    @wraps(switch)
    def switch_to_paged(manager: Any, model: Any) -> None:
        is_ours = model.config._attn_implementation in (name, paged_name)
        if is_ours and any(source.picks_keys(type(module)) for module in model.modules()):
            cause = "its indexer needs a mask and a cache that generate_batch does not make"
            raise refusal(type(model).__name__, cause, "Call generate")
        if model.config._attn_implementation == name:
            model.set_attn_implementation(paged_name)
            manager._original_attn_impl = name
        switch(manager, model)

    ContinuousBatchingManager.switch_to_cb_friendly_attn = switch_to_paged
