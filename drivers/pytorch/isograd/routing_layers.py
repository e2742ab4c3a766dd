"""What routing can tell from a model's layers, before they run."""

import inspect
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any
from weakref import WeakKeyDictionary

import torch

# A name, and why that was not taken over, or None.
Notes = Iterator[tuple[str, str | None]]

_OTHER_KERNELS = re.compile("flex_attention|flash_attn.*|memory_efficient_attention")
# For each transformers model that is switched: its former attention, and the routings that hold it.
_SWITCHED: WeakKeyDictionary[Any, tuple[dict[str, str], list[ExitStack]]] = WeakKeyDictionary()


def _methods(kind: type) -> list[Any]:
    members = (member for base in kind.__mro__ for member in vars(base).values())
    functions = (inspect.unwrap(member) for member in members if inspect.isfunction(member))
    return [f for f in functions if inspect.isfunction(f) and f.__name__ != "__init__"]


def _own_attention(layer: torch.nn.Module) -> str | None:
    """Why a layer's attention will never reach the dispatcher as one op, judging by its code."""
    methods = _methods(type(layer))
    names = {name for method in methods for name in method.__code__.co_names}
    if names & {"ALL_ATTENTION_FUNCTIONS", "isograd"}:
        return None
    for method in methods:
        for kernel in filter(_OTHER_KERNELS.fullmatch, method.__code__.co_names):
            if "isograd" not in str(getattr(method.__globals__.get(kernel), "__module__", "")):
                return f"it calls {kernel}"
    holds_pytorchs = any(isinstance(x, torch.nn.MultiheadAttention) for x in layer.children())
    says = any("need_weights" in str(method.__code__.co_consts) for method in methods)
    if holds_pytorchs and not says:
        return "its MultiheadAttention computes attention itself, unless need_weights is False"
    by_hand = names & {"softmax", "Softmax"} and "scaled_dot_product_attention" not in names
    if by_hand and re.search("Attention|Attn", type(layer).__name__):
        return "it computes its attention itself"
    return None


def _release(part: Any, undo: ExitStack) -> None:
    before, holders = _SWITCHED[part]
    holders.remove(undo)
    if not holders:
        del _SWITCHED[part]
        part.set_attn_implementation(before)


def _switch_attention(model: torch.nn.Module, undo: ExitStack) -> Notes:
    """Through transformers' own interface, masks arrive as lengths and not as tensors."""
    from transformers import PreTrainedModel

    from .transformers_load import NAME, register
    from .transformers_source import calls_interface

    # An outer model switches most inner ones, but not those with a copy of its config, as in T5.
    for part in (module for module in model.modules() if isinstance(module, PreTrainedModel)):
        register()
        config = part.config
        if not any(calls_interface(type(module)) for module in part.modules()):
            continue
        if config.output_attentions:
            yield type(part).__name__, "its config asks for output_attentions"
            continue
        if part not in _SWITCHED and config._attn_implementation != NAME:
            configs = {"": config} | {name: getattr(config, name) for name in config.sub_configs}
            before = {n: c._attn_implementation for n, c in configs.items() if c is not None}
            _SWITCHED[part] = (before, [])
            part.set_attn_implementation(NAME)
        if part in _SWITCHED:
            _SWITCHED[part][1].append(undo)
            undo.callback(_release, part, undo)
        if config._attn_implementation == NAME:
            yield "attention", None
        elif config._attn_implementation != "sdpa":
            yield type(part).__name__, "transformers cannot change its attention"


def take_over(model: torch.nn.Module, undo: ExitStack) -> Notes:
    if "transformers" in sys.modules:
        yield from _switch_attention(model, undo)
    for layer in {type(layer): layer for layer in model.modules()}.values():
        if reason := _own_attention(layer):
            yield type(layer).__name__, reason
