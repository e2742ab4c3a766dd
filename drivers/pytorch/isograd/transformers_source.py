"""What the code of a model's layers does. transformers declares none of this, so it is read."""

import ast
import inspect
import re
import sys
import textwrap
from collections.abc import Callable, Iterator
from functools import cache
from types import CodeType
from typing import Any, TypeVar

import torch
from transformers import AttentionInterface, PreTrainedModel

_Function = Callable[..., Any]
_Fact = TypeVar("_Fact")


def _per_class(function: Callable[[Any], _Fact]) -> Callable[[Any], _Fact]:
    """functools.cache, with a signature that takes a class."""
    return cache(function)


def _methods(kind: type) -> Iterator[_Function]:
    """Those that a model's author wrote, without their decorators."""
    seen = {"__init__"}
    for base in kind.__mro__:
        if base not in PreTrainedModel.__mro__ and not base.__module__.startswith("torch."):
            for name, member in vars(base).items():
                if name not in seen and inspect.isfunction(member):
                    yield inspect.unwrap(member)
                # An override may call the method that it hides.
                if inspect.isfunction(member) and "super" not in _names(inspect.unwrap(member)):
                    seen.add(name)


def _names_in(code: CodeType) -> set[str]:
    inner = (_names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*inner)


def _names(function: _Function) -> set[str]:
    return _names_in(function.__code__) if inspect.isfunction(function) else set()


def _globals_used(function: _Function) -> list[Any]:
    scope = getattr(function, "__globals__", {})
    return [scope[name] for name in _names(function) if name in scope]


@_per_class
def _functions(kind: type) -> tuple[_Function, ...]:
    """A class's methods, and the functions that they name."""
    methods = list(_methods(kind))
    helpers = (used for method in methods for used in _globals_used(method))
    return (*methods, *filter(inspect.isfunction, helpers))


def _looks_up_attention(function: _Function) -> bool:
    function = inspect.unwrap(function)
    return "ALL_ATTENTION_FUNCTIONS" in _names(function) or any(
        isinstance(used, AttentionInterface) for used in _globals_used(function)
    )


@_per_class
def calls_interface(kind: type) -> bool:
    return any(map(_looks_up_attention, _functions(kind)))


@_per_class
def attends_by_itself(kind: type) -> bool:
    """Whether a layer has attention that no setting reaches. A router's softmax is not that."""
    if issubclass(kind, torch.nn.MultiheadAttention):
        return True
    if calls_interface(kind) or not re.search("Attention|Attn", kind.__name__):
        return False
    names = set().union(*map(_names, _functions(kind)))
    return bool(names & {"softmax", "Softmax", "scaled_dot_product_attention"})


@_per_class
def shifts_tokens(kind: type) -> bool:
    """Whether a module moves a sequence along, as an embedding of n-grams does."""
    return any(_names(method) & {"pad", "roll", "unfold"} for method in _methods(kind))


@_per_class
def makes_causal_masks(kind: type) -> bool:
    names = (name for method in _methods(kind) for name in _names(method))
    return any(re.fullmatch(r"create_\w*causal_mask", name) for name in names)


@_per_class
def has_plain_eager(kind: type) -> bool:
    """Whether a layer falls back on an eager function that hides only what its mask does."""
    eagers = [function for function in _functions(kind) if "eager" in function.__name__]
    hiding = {"is_causal", "tril", "triu", "arange", "where", "masked_fill"}
    named = (_names(function) | {*function.__code__.co_varnames} for function in eagers)
    return bool(eagers) and not any(names & hiding for names in named)


@_per_class
def imports_masks(kind: type) -> bool:
    scope = getattr(sys.modules.get(kind.__module__), "__dict__", {})
    return any(re.fullmatch(r"create_\w*(causal|bidirectional)\w*_mask", name) for name in scope)


def _nodes(function: _Function) -> list[ast.AST] | None:
    try:
        return list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function)))))
    except (OSError, TypeError, SyntaxError):
        return None


def _calls(function: _Function) -> list[ast.Call] | None:
    nodes = _nodes(function)
    return None if nodes is None else [node for node in nodes if isinstance(node, ast.Call)]


def _is_attention(call: ast.Call) -> bool:
    firsts = [ast.unparse(first) for first in call.args[:1]]
    return len(call.args) + len(call.keywords) >= 5 and firsts == ["self"]


@_per_class
def named_arguments(kind: type) -> frozenset[str]:
    """The keywords that a layer writes in its call to attention, unlike those that it hands on."""
    functions = filter(_looks_up_attention, _functions(kind))
    calls = (call for function in functions for call in _calls(function) or ())
    return frozenset(
        keyword.arg
        for call in calls
        if _is_attention(call)
        for keyword in call.keywords
        if keyword.arg is not None
    )


@_per_class
def picks_keys(kind: type) -> bool:
    """Whether a layer gives attention the `indices` that it scatters into eager's mask."""
    names = set().union(*map(_names, filter(_looks_up_attention, _functions(kind))))
    return "indices" in named_arguments(kind) and {"scatter", "masked_fill"} <= names


@_per_class
def only_attends_to_expansion(kind: type) -> bool:
    """Whether what `expand_kv` gives goes only to the cache and to attention, or is counted."""
    nodes = _nodes(inspect.unwrap(kind.forward)) or []  # type: ignore[attr-defined]
    assignments = [node for node in nodes if isinstance(node, ast.Assign)]
    expansion = r"(\w+), (\w+) = self\.expand_kv\(\w+, \w+\)"
    found = [match for node in assignments if (match := re.fullmatch(expansion, ast.unparse(node)))]
    if len(found) != 1:
        return False
    k, v = found[0].groups()
    caching = rf"{k}, {v} = \w+\.update\({k}, {v}, self\.layer_idx\)"
    cachings = sum(bool(re.fullmatch(caching, ast.unparse(node))) for node in assignments)
    counts = sum(isinstance(n, ast.Subscript) and ast.unparse(n) == f"{k}.shape[2]" for n in nodes)
    calls = [node for node in nodes if isinstance(node, ast.Call) and _is_attention(node)]
    attends = [[ast.unparse(operand) for operand in call.args[2:4]] for call in calls] == [[k, v]]
    # The expansion and attention name each of the two once, and caching does twice.
    uses = sum(isinstance(node, ast.Name) and node.id in (k, v) for node in nodes)
    return attends and uses == 4 + 4 * cachings + counts


@_per_class
def hands_on_offsets(kind: type) -> bool:
    """Whether a module's forward gives `cu_seq_lens_q` to what it calls, by name or in **kwargs."""
    forward = inspect.unwrap(kind.forward)  # type: ignore[attr-defined]
    if forward is torch.nn.Module.forward or (calls := _calls(forward)) is None:
        return True
    keywords = {keyword.arg for call in calls for keyword in call.keywords}
    takes_any = inspect.getfullargspec(forward).varkw is not None
    return "cu_seq_lens_q" in keywords or (takes_any and None in keywords)


@_per_class
def parameters(kind: type) -> tuple[str, ...]:
    """The names that a module's forward takes, in order, with **kwargs as "**"."""
    taken = inspect.signature(kind.forward).parameters.values()  # type: ignore[attr-defined]
    return tuple("**" if p.kind is p.VAR_KEYWORD else p.name for p in taken)[1:]


@_per_class
def reads_positions(kind: type) -> bool:
    constants = (inspect.unwrap(function).__code__.co_consts for function in _methods(kind))
    return "position_ids" in parameters(kind) or any("position_ids" in c for c in constants)


@_per_class
def kernels_take_documents(kind: type) -> bool:
    """Whether a recurrent layer has kernels that restart at each document.

    transformers' own stand-ins for kernels that are not installed ignore the boundaries.
    """
    scopes = [
        inspect.getclosurevars(function).nonlocals
        for function in _functions(kind)
        if "is_new_implementation" in function.__code__.co_freevars
        and not function.__name__.endswith("_update")  # which serves one token
    ]
    return bool(scopes) and all(
        scope["is_new_implementation"] and {"seq_idx", "cu_seqlens"} & {*scope["applicable_params"]}
        for scope in scopes
    )
