"""What attention has to know of the model around it, found once when the model is loaded."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from transformers import PreTrainedModel

from . import transformers_latent as latent
from . import transformers_source as source

# Arguments of some models that would change the result.
_REFUSED = ("block_indices", "block_table", "cache", "head_mask", "indices")
# Attention serves these, or they mean nothing to it.
_KNOWN = frozenset(
    "query key value attention_mask dropout scaling sliding_window softcap is_causal s_aux "  # noqa: SIM905
    "position_bias position_ids cu_seq_lens_q cu_seq_lens_k max_length_q max_length_k "
    "output_attentions deterministic use_cache cache_position".split()
)


@dataclass(frozen=True)
class Host:
    """The facts for one attention layer."""

    model: str
    refused_arguments: tuple[str, ...] = _REFUSED
    # Why keeping documents apart in attention would not give each its own result, if it would not.
    joins_documents: str | None = None
    seq_idx_parts_them: bool = False
    counts_positions_itself: bool = False
    # Under eager attention, no mask means that nothing is hidden.
    mask_says_all: bool = False
    # The layer names position_ids, and so may keep them from the **kwargs that it hands on.
    takes_positions: bool = False


def refusal_text(model: str, cause: str, remedy: str = "") -> str:
    way_out = f"{remedy}, or load" if remedy else "Load"
    return f'isograd: cannot serve {model}: {cause}. {way_out} it with attn_implementation="eager".'


def refusal(model: str, cause: str, remedy: str = "") -> NotImplementedError:
    return NotImplementedError(refusal_text(model, cause, remedy))


def host_of(layer: torch.nn.Module) -> Host:
    """A layer outside any loaded model has only its own name."""
    return getattr(layer, "_isograd_host", None) or Host(type(layer).__name__)


def _own_modules(stack: torch.nn.Module) -> Iterator[torch.nn.Module]:
    """A model's modules, less those of the models inside it, such as a vision tower."""
    yield stack
    for child in stack.children():
        if not isinstance(child, PreTrainedModel):
            yield from _own_modules(child)


def _mixes_tokens(module: torch.nn.Module) -> bool:
    convolves = any(
        isinstance(child, torch.nn.Conv1d) and child.kernel_size[0] > 1
        for child in module.children()
    )
    embeds = any(isinstance(child, torch.nn.Embedding) for child in module.children())
    if embeds and not isinstance(module, PreTrainedModel) and source.shifts_tokens(type(module)):
        return True
    return convolves or source.attends_by_itself(type(module))


def _describe_stack(stack: PreTrainedModel, name: str) -> None:
    modules = list(_own_modules(stack))
    layers = [module for module in modules if source.calls_interface(type(module))]
    mixers = {type(module) for module in modules if _mixes_tokens(module)}
    joins = min((kind.__name__ for kind in mixers), default=None)
    if "linear_attention" in (getattr(stack.config, "layer_types", None) or ()):
        joins = joins or "linear attention"
    parted = bool(mixers) and all(map(source.kernels_take_documents, mixers))
    has_table = any(
        "position" in child_name and "rotary" not in type(child).__name__.lower()
        for module in modules
        for child_name, child in module.named_children()
    )
    counts = has_table and not source.reads_positions(type(stack))
    for layer in layers:
        refused = {*_REFUSED, *(source.named_arguments(type(layer)) - _KNOWN)}
        if source.picks_keys(type(layer)):
            refused.remove("indices")
            latent.admit(type(layer))
        # A model that was not written for the mask interface may lean on `is_causal` instead.
        says_all = source.has_plain_eager(type(layer)) and (
            source.imports_masks(type(layer)) or not hasattr(layer, "is_causal")
        )
        takes_positions = "position_ids" in source.parameters(type(layer))
        layer._isograd_host = Host(
            name, tuple(sorted(refused)), joins, parted, counts, says_all, takes_positions
        )


def describe(model: PreTrainedModel) -> None:
    """Give each attention layer its Host. An outer model does so again, under its own name."""
    for stack in model.modules():
        if isinstance(stack, PreTrainedModel):
            _describe_stack(stack, type(model).__name__)


def offsets_reach_attention(module: torch.nn.Module) -> bool:
    return source.hands_on_offsets(type(module)) and (
        source.calls_interface(type(module)) or any(map(offsets_reach_attention, module.children()))
    )
