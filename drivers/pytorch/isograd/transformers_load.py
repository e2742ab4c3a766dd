"""Checks a model when it is loaded, and its inputs when it is called.

transformers lets any model take any registered attention, and has no hook for a say in that. So
three methods of PreTrainedModel are wrapped. They do nothing more for other implementations.
"""

import inspect
import sys
import warnings
from collections.abc import Callable
from functools import cache, partial, wraps
from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel

from . import transformers_source as source
from .transformers_attention import attention_forward
from .transformers_host import describe, offsets_reach_attention, refusal
from .transformers_mask import Mask, make_mask, tag_mask_functions
from .transformers_packing import KEYWORD, Packing, documents_of
from .transformers_paged import keep_attention, paged_attention_forward

NAME = "isograd"
PAGED_NAME = f"paged|{NAME}"
_CROSS_INPUTS = ("encoder_hidden_states", "encoder_outputs", "decoder_input_ids")


def _refuse_layer(model: str, *_: Any, **__: Any) -> None:
    raise refusal(model, "it picks its attention layers from a table of its own")


def _guard_layer_tables(model: PreTrainedModel) -> None:
    """Some models build `TABLE[attn_implementation](config)`, which would be a bare KeyError."""
    for kind in type(model).__mro__:
        scope = getattr(sys.modules.get(kind.__module__), "__dict__", {})
        for table in scope.values():
            if type(table) is dict and isinstance(table.get("eager"), type):
                entry = table.get(NAME)
                if entry is None or getattr(entry, "func", None) is _refuse_layer:
                    table[NAME] = partial(_refuse_layer, _outermost(model))


def _outermost(model: PreTrainedModel) -> str:
    """The name of the model whose constructor is building this one, or else its own."""
    frame = inspect.currentframe()
    while frame is not None:
        owner = frame.f_locals.get("self") if frame.f_code.co_name == "__init__" else None
        model = owner if isinstance(owner, PreTrainedModel) else model
        frame = frame.f_back
    return type(model).__name__


def _is_ours(model: PreTrainedModel) -> bool:
    return bool(model.config._attn_implementation == NAME)


def _mask_packs(model: PreTrainedModel, given: dict[str, Any]) -> bool:
    """Whether transformers itself finds the documents in the positions, for its causal mask."""
    use_cache = given.get("use_cache")
    if use_cache is None:
        use_cache = getattr(model.config, "use_cache", True)
    caches = use_cache and not (model.training and model.is_gradient_checkpointing)
    bare = given.get("attention_mask") is None and given.get("past_key_values") is None
    return model._isograd_masks and bare and not caches and given.get("position_ids") is not None


def _read_inputs(
    model: PreTrainedModel, arguments: tuple[Any, ...], options: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
    """A forward pre-hook that adds a Packing. The outermost model that can tell decides."""
    if KEYWORD in options or not _is_ours(model):
        return None
    names, takes_offsets = model._isograd_inputs
    given = dict(zip(names, arguments, strict=False)) | options
    positions, mask = given.get("position_ids"), given.get("attention_mask")
    offsets = given.get("cu_seq_lens_q")
    crosses = any(given.get(name) is not None for name in _CROSS_INPUTS)
    if offsets is not None and (crosses or not (takes_offsets or _mask_packs(model, given))):
        cause = "cannot part its cross-attention" if crosses else "never reach its attention"
        raise refusal(type(model).__name__, f"cu_seq_lens_q {cause}", "Pad the batch instead")
    if "**" not in names or (positions is None and offsets is None and "position_ids" not in names):
        return None
    is_padding = isinstance(mask, torch.Tensor) and mask.ndim == 2
    has_4d_mask, documents = mask is not None and not is_padding, None
    inputs = given.get("input_ids")
    inputs = given.get("inputs_embeds") if inputs is None else inputs
    batch, tokens = (1, None) if inputs is None or inputs.ndim < 2 else inputs.shape[:2]
    if positions is not None and offsets is None:
        if crosses or positions.ndim != 2 or isinstance(mask, Mask | dict):
            return None
        if not has_4d_mask:
            documents = documents_of(positions, mask, batch)
    return arguments, options | {KEYWORD: Packing(documents, offsets, tokens, has_4d_mask)}


def _warn_of_own_attention(model: PreTrainedModel) -> None:
    kinds = {type(module) for module in model.modules()}
    own = ", ".join(sorted(kind.__name__ for kind in kinds if source.attends_by_itself(kind)))
    if not any(map(source.calls_interface, kinds)):
        what = "never calls isograd, since it does not use transformers' attention interface"
    elif own:
        what = f"does not call isograd in {own}"
    else:
        return
    warnings.warn(
        f"isograd: {type(model).__name__} {what}. It runs there as under eager attention, without "
        "isograd's determinism or its packing.",
        stacklevel=4,
    )


def _admit(model: PreTrainedModel) -> None:
    stacks = [module for module in model.modules() if isinstance(module, PreTrainedModel)]
    if not any(stack.config._attn_implementation in (NAME, PAGED_NAME) for stack in stacks):
        return
    describe(model)
    for stack in stacks:
        is_new = not hasattr(stack, "_isograd_inputs")
        if is_new and any(source.calls_interface(type(module)) for module in stack.modules()):
            stack._isograd_inputs = (source.parameters(type(stack)), offsets_reach_attention(stack))
            stack._isograd_masks = any(source.makes_causal_masks(type(m)) for m in stack.modules())
            stack.register_forward_pre_hook(_read_inputs, with_kwargs=True)
    if _outermost(model) == type(model).__name__:
        _warn_of_own_attention(model)


def _follow(name: str, check: Callable[[PreTrainedModel, Any], None]) -> None:
    method = getattr(PreTrainedModel, name)

    @wraps(method)
    def checked(self: PreTrainedModel, *arguments: Any, **options: Any) -> Any:
        result = method(self, *arguments, **options)
        check(self, result)
        return result

    setattr(PreTrainedModel, name, checked)


def _before_layers(model: PreTrainedModel, chosen: str) -> None:
    parts = (getattr(model.config, name, None) for name in model.config.sub_configs)
    if NAME in (chosen, *(getattr(part, "_attn_implementation", None) for part in parts)):
        _guard_layer_tables(model)


@cache
def _install() -> None:
    tag_mask_functions()
    keep_attention(NAME, PAGED_NAME)
    _follow("get_correct_attn_implementation", _before_layers)
    _follow("post_init", lambda model, _: _admit(model))
    _follow("set_attn_implementation", lambda model, _: _admit(model))


def register() -> None:
    AttentionInterface.register(NAME, attention_forward)
    AttentionInterface.register(PAGED_NAME, paged_attention_forward)
    AttentionMaskInterface.register(NAME, make_mask)
    _install()
