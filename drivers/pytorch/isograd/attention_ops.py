"""Attention as custom ops. Each takes the fields of a Problem first."""

from typing import Any, NamedTuple

import torch

from . import library, structs

_PROBLEM_SCHEMA = (
    "Tensor q, Tensor k, Tensor v, Tensor? sink, Tensor? bias, Tensor? alibi, Tensor? visible, "
    "Tensor? cu_seqlens_q, Tensor? cu_seqlens_k, Tensor? rng, SymInt max_seqlen_q, "
    "SymInt max_seqlen_k, SymInt window_left, SymInt window_right, float scale, float softcap, "
    "float dropout"
)
_BAD_LENGTHS = (
    "isograd: cu_seqlens_q and cu_seqlens_k must not be negative, decrease, pass the last row, "
    "or hold a sequence longer than max_seqlen_q or max_seqlen_k"
)


class Problem(NamedTuple):
    """The inputs of ig_attention: tensors, then numbers."""

    q: torch.Tensor
    k: torch.Tensor
    v: torch.Tensor
    sink: torch.Tensor | None
    bias: torch.Tensor | None
    alibi: torch.Tensor | None
    visible: torch.Tensor | None  # bool [batch or 1, heads or 1, seq_q or 1, seq_k]
    cu_seqlens_q: torch.Tensor | None
    cu_seqlens_k: torch.Tensor | None
    rng: torch.Tensor | None
    max_seqlen_q: int
    max_seqlen_k: int
    window_left: int
    window_right: int
    scale: float
    softcap: float
    dropout: float


_FIELDS = len(Problem._fields)
_TENSORS = Problem._fields.index("max_seqlen_q")
_GRADIENTS = ("dq", "dk", "dv", "d_sink", "d_bias")  # of the first fields


def wide_type(q: torch.Tensor) -> torch.dtype:
    """The type of the LSE, sinks and slopes."""
    return torch.float64 if q.dtype == torch.float64 else torch.float32


def _describe(problem: Problem, **results: torch.Tensor) -> structs.Attention:
    tensors: dict[str, Any] = dict(zip(Problem._fields[:_TENSORS], problem, strict=False))
    numbers = dict(zip(Problem._fields[_TENSORS:], problem[_TENSORS:], strict=True))
    if (visible := tensors.pop("visible")) is not None:
        # Unlike a bias of -inf, a block mask lets the kernels skip the tiles that it hides.
        tensors["block_mask"] = visible.view(torch.uint8)
        numbers |= {"block_q": problem.q.shape[1] if visible.shape[2] == 1 else 1, "block_k": 1}
    mask = {(-1, -1): "none", (-1, 0): "causal"}.get(
        (problem.window_left, problem.window_right), "window"
    )
    if mask != "window":
        del numbers["window_left"], numbers["window_right"]
    views = library.views(problem.q.device, tensors | results)
    return structs.Attention(mask=structs.MASKS[mask], **views, **numbers)


def _new_results(*arguments: Any) -> tuple[torch.Tensor, torch.Tensor]:
    q, _, v = arguments[:3]
    batch, rows, heads = q.shape[:3]
    o = q.new_empty(batch, rows, heads, v.shape[-1])
    return o, q.new_empty(batch, heads, rows, dtype=wide_type(q))


def _forward(*arguments: Any) -> tuple[torch.Tensor, torch.Tensor]:
    problem = Problem(*arguments)
    o, lse = _new_results(*problem)
    fault = None if problem.cu_seqlens_q is None else ValueError(_BAD_LENGTHS)
    library.call("ig_attention_forward", o.device, _describe(problem, o=o, lse=lse), fault=fault)
    return o, lse


def _new_gradients(*arguments: Any) -> list[torch.Tensor]:
    inputs = zip(arguments, arguments[-1], strict=False)
    return [tensor.new_empty(tensor.shape) for tensor, wanted in inputs if wanted]


def _backward(*arguments: Any) -> list[torch.Tensor]:
    o, lse, d_o, d_lse, wanted = arguments[_FIELDS:]
    gradients = _new_gradients(*arguments)
    names = [name for name, is_wanted in zip(_GRADIENTS, wanted, strict=True) if is_wanted]
    tensors = {"d_o": d_o, "d_lse": d_lse} | dict(zip(names, gradients, strict=True))
    attention = _describe(Problem(*arguments[:_FIELDS]), o=o, lse=lse)
    grads = structs.AttentionGrads(**library.views(o.device, tensors))
    library.call("ig_attention_backward", o.device, attention, grads)
    return gradients


def _new_mask(*arguments: Any) -> torch.Tensor:
    problem = Problem(*arguments)
    q, offsets = problem.q, problem.cu_seqlens_q
    sequences = q.shape[0] if offsets is None else offsets.shape[0] - 1
    rows = (problem.max_seqlen_q or q.shape[1], problem.max_seqlen_k or problem.k.shape[1])
    return q.new_empty(sequences, q.shape[2], *rows, dtype=torch.uint8)


def _dropout_mask(*arguments: Any) -> torch.Tensor:
    keep = _new_mask(*arguments)
    attention = _describe(Problem(*arguments))
    library.call("ig_attention_dropout_mask", keep.device, attention, structs.view(keep))
    return keep


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[torch.Tensor, torch.Tensor]) -> None:
    ctx.save_for_backward(*inputs[:_TENSORS], *output)
    ctx.numbers = inputs[_TENSORS:]
    ctx.set_materialize_grads(False)


def _differentiate(
    ctx: Any, d_o: torch.Tensor | None, d_lse: torch.Tensor | None
) -> tuple[torch.Tensor | None, ...]:
    *tensors, o, lse = ctx.saved_tensors
    # The library always writes dq, dk and dv.
    wanted = [True, True, True, *ctx.needs_input_grad[3 : len(_GRADIENTS)]]
    d_o = torch.zeros_like(o) if d_o is None else d_o
    found = iter(backward(*tensors, *ctx.numbers, o, lse, d_o, d_lse, wanted))
    gradients = [next(found) if is_wanted else None for is_wanted in wanted]
    return (*gradients, *[None] * (_FIELDS - len(gradients)))


forward = library.define_op(
    "attention", f"({_PROBLEM_SCHEMA}) -> (Tensor, Tensor)", _forward, _new_results
)
forward.register_autograd(_differentiate, setup_context=_save)
backward = library.define_op(
    "attention_backward",
    f"({_PROBLEM_SCHEMA}, Tensor o, Tensor lse, Tensor d_o, Tensor? d_lse, bool[] wanted) "
    "-> Tensor[]",
    _backward,
    _new_gradients,
)
dropout_mask = library.define_op(
    "attention_dropout_mask", f"({_PROBLEM_SCHEMA}) -> Tensor", _dropout_mask, _new_mask
)


def draw_seed(q: torch.Tensor) -> torch.Tensor:
    return torch.randint(2**62, (2,), device=q.device)


seed = torch.library.custom_op(
    "isograd::dropout_seed", draw_seed, mutates_args=(), tags=[torch.Tag.nondeterministic_seeded]
)
seed.register_fake(lambda q: q.new_empty(2, dtype=torch.int64))
