"""One small call for each option, and its seeded inputs."""

from dataclasses import dataclass, field
from itertools import product

import torch

SEQUENCES, HEADS, QUERIES, KEYS = 2, 4, 75, 150
GRADIENTS = {"q": "dq", "k": "dk", "v": "dv", "sink": "d_sink", "bias": "d_bias"}


@dataclass
class Case:
    """`options` holds scalars of ig_attention; `given` names the optional tensors."""

    options: dict = field(default_factory=dict)
    given: tuple = ()
    heads_k: int = HEADS
    dim: int = 64
    dim_v: int = 64
    used_q: tuple = (QUERIES,) * SEQUENCES
    used_k: tuple = (KEYS,) * SEQUENCES
    storage: str = "dense"  # or "padded" or "packed"
    bias_shape: tuple = (SEQUENCES, HEADS, QUERIES, KEYS)
    f32_outputs: bool = False
    accumulate: bool = False

    def rows(self, side, sequence):
        """Index a sequence's rows in a tensor of side "q" or "k"."""
        used = self.used_q if side == "q" else self.used_k
        if self.storage != "packed":
            return sequence, slice(0, used[sequence])
        return 0, slice(sum(used[:sequence]), sum(used[: sequence + 1]))


CAUSAL = {"mask": 1}
WINDOW = {"mask": 2, "window_left": 20, "window_right": 3}
TOP_LEFT = {"align": 1}
DROPOUT = {"dropout": 0.2, "seed": 7, "offset": 9}
STARTS = {**TOP_LEFT, "batch_start": 3, "head_start": 5, "q_start": 70, "k_start": 9}
MIXED = {"used_q": (70, 33), "used_k": (131, 19)}
DIMS = ((1, 1), (40, 40), (80, 96), (128, 128), (192, 128), (256, 256), (512, 512))
EVERY_TENSOR = ("sink", "bias", "alibi", "rng", "d_lse", "max_logit")

CASES = {
    "plain": Case(),
    "scale": Case({"scale": -0.2}),
    "grouped heads": Case(heads_k=2),
    "causal": Case(CAUSAL),
    "causal top-left": Case(CAUSAL | TOP_LEFT),
    "window": Case(WINDOW),
    "sink tokens": Case(WINDOW | {"sink_tokens": 4}),
    "padded": Case(CAUSAL, storage="padded", **MIXED),
    "packed": Case(CAUSAL, storage="packed", **MIXED),
    **{
        f"blocks {q}, {k}": Case(CAUSAL | {"block_q": q, "block_k": k}, ("block_mask",))
        for q, k in ((16, 48), (64, 64))
    },
    "key splits": Case(CAUSAL | {"kv_splits": 2}, ("sink",), heads_k=1),
    "sinks": Case(WINDOW, ("sink",)),
    "dropout": Case(DROPOUT),
    "dropout, device seed": Case(DROPOUT, ("rng",)),
    "softcap": Case({"softcap": 2.0}),
    "alibi": Case(given=("alibi",)),
    "d_lse": Case(given=("d_lse",)),
    "max_logit": Case(CAUSAL, ("max_logit",)),
    "f32 outputs": Case(f32_outputs=True),
    "accumulate": Case(given=("sink",), accumulate=True),
    "starts": Case(WINDOW | STARTS | DROPOUT | {"sink_tokens": 12}, ("alibi",)),
    **{
        f"bias {shape}": Case(given=("bias",), bias_shape=shape)
        for shape in product((SEQUENCES, 1), (HEADS, 1), (QUERIES, 1), (KEYS,))
    },
    **{f"dims {dim}, {dim_v}": Case(CAUSAL, dim=dim, dim_v=dim_v) for dim, dim_v in DIMS},
    "everything": Case(
        WINDOW | DROPOUT | {"softcap": 5.0},
        EVERY_TENSOR,
        heads_k=1,
        dim=96,
        storage="packed",
        bias_shape=(1, HEADS, QUERIES, KEYS),
        accumulate=True,
        **MIXED,
    ),
}


def make_inputs(case, dtype):
    """Float tensors on the host, by field. With `accumulate`, also each gradient's first values."""
    generator = torch.Generator().manual_seed(1)
    packed = case.storage == "packed"
    batch = 1 if packed else SEQUENCES
    rows_q, rows_k = (sum(case.used_q), sum(case.used_k)) if packed else (QUERIES, KEYS)
    kinds = {
        "q": ((batch, rows_q, HEADS, case.dim), dtype),
        "k": ((batch, rows_k, case.heads_k, case.dim), dtype),
        "v": ((batch, rows_k, case.heads_k, case.dim_v), dtype),
        "d_o": ((batch, rows_q, HEADS, case.dim_v), dtype),
    }
    optional = {
        "sink": ((HEADS,), torch.float32),
        "bias": (case.bias_shape, dtype),
        "alibi": ((SEQUENCES, HEADS), torch.float32),
        "d_lse": ((batch, HEADS, rows_q), torch.float32),
    }
    kinds |= {name: kind for name, kind in optional.items() if name in case.given}
    if case.accumulate:
        kinds |= {GRADIENTS[name]: kinds[name] for name in GRADIENTS if name in kinds}
    inputs = {
        name: torch.randn(shape, generator=generator).to(kind)
        for name, (shape, kind) in kinds.items()
    }
    if "block_mask" in case.given:
        blocks = (-(-QUERIES // case.options["block_q"]), -(-KEYS // case.options["block_k"]))
        draws = torch.rand((SEQUENCES, HEADS, *blocks), generator=generator)
        inputs["block_mask"] = (draws < 0.6).to(torch.uint8)
    if "alibi" in inputs:
        inputs["alibi"] = inputs["alibi"].abs() / 16
    return inputs
