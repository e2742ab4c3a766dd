"""The attention ops. Each takes the fields of a Problem first, and those of a Storage last."""

from typing import Any, NamedTuple

import torch

from .library import define_op, wide_type

# The order of the axes. With HEADS_FIRST_INPUTS, Q, K and V are heads-first, and O is not.
SEQ_FIRST, HEADS_FIRST, HEADS_FIRST_INPUTS = range(3)


class Problem(NamedTuple):
    """The inputs of ig_attention: tensors, then numbers."""

    q: torch.Tensor
    k: torch.Tensor
    v: torch.Tensor
    sink: torch.Tensor | None
    bias: torch.Tensor | None
    alibi: torch.Tensor | None
    visible: torch.Tensor | None  # bool [batch or 1, heads or 1, q blocks, k blocks]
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


class Storage(NamedTuple):
    """The rest of ig_attention, which says where the sequences and their keys lie."""

    layout: int = SEQ_FIRST
    top_left: bool = False
    trusted: bool = False  # The package made the lengths, so it need not look for faults.
    block_q: int = 0  # 0: `visible` has an element for each query, or one for all
    block_k: int = 0
    batch_start: int = 0
    head_start: int = 0
    seqlens_k: torch.Tensor | None = None
    left_pad_q: torch.Tensor | None = None
    left_pad_k: torch.Tensor | None = None
    key_ranges: torch.Tensor | None = None
    page_table: torch.Tensor | None = None
    key_ids: torch.Tensor | None = None  # [batch, seq_q, heads_k, slots] in every layout
    v_in_k: bool = False  # V is K's first columns, and `v` gives only their number.


# The first fields of a Storage, or all. Passing the defaults would cost a small call a fifth more.
StorageFields = tuple[Any, ...]

_FIELDS = len(Problem._fields)
_TENSORS = Problem._fields.index("max_seqlen_q")
_LAST_TENSORS = _FIELDS + Storage._fields.index("seqlens_k")
_LAST_NUMBERS = _FIELDS + Storage._fields.index("v_in_k")
_RESULTS = len(("o", "lse", "d_o", "d_lse", "wanted"))


def new_like(tensor: torch.Tensor, dim: int) -> torch.Tensor:
    """A heads-first tensor whose axes lie in memory as those of `tensor` do."""
    batch, heads, rows, _ = tensor.shape
    if tensor.stride(1) < tensor.stride(2):
        return tensor.new_empty(batch, rows, heads, dim).transpose(1, 2)
    return tensor.new_empty(batch, heads, rows, dim)


def _seq_first(tensor: torch.Tensor, storage: Storage) -> torch.Tensor:
    return tensor if storage.layout == SEQ_FIRST else tensor.transpose(1, 2)


def _new_results(*arguments: Any) -> tuple[torch.Tensor, torch.Tensor]:
    (q, _, v), storage = arguments[:3], Storage(*arguments[_FIELDS:])
    batch, rows, heads = _seq_first(q, storage).shape[:3]
    lse = q.new_empty(batch, heads, rows, dtype=wide_type(q))
    if storage.layout == HEADS_FIRST:
        return new_like(q, v.shape[-1]), lse
    return q.new_empty(batch, rows, heads, v.shape[-1]), lse


def _new_results_with_weights(*arguments: Any) -> tuple[torch.Tensor, ...]:
    o, lse = _new_results(*arguments)
    ids = Storage(*arguments[_FIELDS:]).key_ids
    if ids is None:
        raise ValueError("isograd: key weights need key_ids")
    return o, lse, lse.new_empty(ids.shape)


def _new_gradients(*arguments: Any) -> list[torch.Tensor]:
    wanted, *rest = arguments[_FIELDS + _RESULTS - 1 :]
    storage = Storage(*rest)
    operands = 0 if storage.layout == SEQ_FIRST else 3
    return [
        new_like(tensor, tensor.shape[3]) if place < operands else tensor.new_empty(tensor.shape)
        for place, tensor in enumerate(arguments[: len(wanted)])
        if wanted[place] and not (place == 2 and storage.v_in_k)
    ]


def _new_mask(*arguments: Any) -> torch.Tensor:
    problem, storage = Problem(*arguments[:_FIELDS]), Storage(*arguments[_FIELDS:])
    q, k = _seq_first(problem.q, storage), _seq_first(problem.k, storage)
    sequences = q.shape[0] if problem.cu_seqlens_q is None else problem.cu_seqlens_q.shape[0] - 1
    pages = 1 if storage.page_table is None else storage.page_table.shape[1]
    rows = (problem.max_seqlen_q or q.shape[1], problem.max_seqlen_k or pages * k.shape[1])
    return q.new_empty(sequences, q.shape[2], *rows, dtype=torch.uint8)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[torch.Tensor, ...]) -> None:
    ctx.save_for_backward(*output[:2], *inputs[:_TENSORS], *inputs[_LAST_TENSORS:_LAST_NUMBERS])
    ctx.numbers = inputs[_TENSORS:_FIELDS], inputs[_FIELDS:_LAST_TENSORS], inputs[_LAST_NUMBERS:]
    if len(output) > 2:
        ctx.mark_non_differentiable(output[2])
    ctx.set_materialize_grads(False)


def _differentiate(
    ctx: Any, d_o: torch.Tensor | None, d_lse: torch.Tensor | None, *_: Any
) -> list[torch.Tensor | None]:
    o, lse, *tensors = ctx.saved_tensors
    problem_numbers, first_numbers, last_numbers = ctx.numbers
    storage = (*first_numbers, *tensors[_TENSORS:], *last_numbers)
    # The library always writes dq, dk and dv. Where V lies in K, dk holds the sum of the last two.
    wanted = [True, True, not Storage(*storage).v_in_k, *ctx.needs_input_grad[3:5]]
    results = (o, lse, torch.zeros_like(o) if d_o is None else d_o, d_lse, wanted)
    found = iter(_run_backward(*tensors[:_TENSORS], *problem_numbers, *results, *storage))
    return [next(found) if is_wanted else None for is_wanted in wanted]


run_forward = define_op("attention", _new_results, _save, _differentiate)
run_with_weights = define_op(
    "attention_with_weights", _new_results_with_weights, _save, _differentiate
)
_run_backward = define_op("attention_backward", _new_gradients)
run_dropout_mask = define_op("attention_dropout_mask", _new_mask)
forward = torch.ops.isograd.attention.default
with_weights = torch.ops.isograd.attention_with_weights.default
backward = torch.ops.isograd.attention_backward.default
dropout_mask = torch.ops.isograd.attention_dropout_mask.default


def draw_seed(q: torch.Tensor) -> torch.Tensor:
    return torch.randint(2**62, (2,), device=q.device)


seed = torch.library.custom_op(
    "isograd::dropout_seed", draw_seed, mutates_args=(), tags=[torch.Tag.nondeterministic_seeded]
)
seed.register_fake(lambda q: q.new_empty(2, dtype=torch.int64))
