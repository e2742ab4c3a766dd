"""A benchmark row, its inputs, and the f64 results that every implementation is held to."""

import math
from dataclasses import dataclass

import torch

DTYPES = {"bf16": torch.bfloat16, "f16": torch.float16}
FLOPS_PER_SCORE = {"forward": 4, "backward": 10}  # for each element of a head
QUERY_CHUNK = 2048
JUDGED_ROWS = 16
ERROR_FLOOR = 1e-5


@dataclass(frozen=True)
class Row:
    """One line of `isograd-bench --list`, by its keys."""

    b: int
    s: int
    h: int
    hk: int
    d: int
    mask: str
    dtype: str

    @classmethod
    def parse(cls, text: str) -> "Row":
        values = dict(pair.split("=") for pair in text.split(","))
        mask, dtype = values.pop("mask"), values.pop("dtype")
        return cls(**{key: int(value) for key, value in values.items()}, mask=mask, dtype=dtype)

    @property
    def causal(self) -> bool:
        return self.mask == "causal"

    def flops(self, direction: str) -> float:
        scores = self.b * self.h * self.s**2 / (2 if self.causal else 1)
        return FLOPS_PER_SCORE[direction] * scores * self.d

    def __str__(self) -> str:
        return (
            f"B {self.b}, S {self.s}, H {self.h}/{self.hk}, D {self.d}, {self.mask}, {self.dtype}"
        )


class Problem:
    """Inputs in [B, S, H, D], and the truth for the first and the last KV head of the batch."""

    def __init__(self, row: Row, device: str) -> None:
        self.row = row
        generator = torch.Generator(device).manual_seed(0)
        self.q, self.k, self.v, self.d_o = (
            torch.randn(
                (row.b, row.s, heads, row.d),
                dtype=DTYPES[row.dtype],
                device=device,
                generator=generator,
            )
            for heads in (row.h, row.hk, row.hk, row.h)
        )
        self._truth = {at: self._solve(at) for at in ((0, 0), (row.b - 1, row.hk - 1))}

    def _sample(self, tensor: torch.Tensor, at: tuple[int, int]) -> torch.Tensor:
        """Return, as f64 [heads, S, D], the heads that go with a (batch, KV head)."""
        batch, kv_head = at
        return tensor[batch].chunk(self.row.hk, dim=1)[kv_head].transpose(0, 1).double()

    def _solve(self, at: tuple[int, int]) -> dict[str, torch.Tensor]:
        q, k, v = (self._sample(t, at).requires_grad_() for t in (self.q, self.k, self.v))
        d_o = self._sample(self.d_o, at)
        o = torch.empty_like(d_o)
        positions = torch.arange(self.row.s, device=q.device)
        for first in range(0, self.row.s, QUERY_CHUNK):
            rows = slice(first, first + QUERY_CHUNK)
            scores = (q[:, rows] / math.sqrt(self.row.d)) @ k.mT
            if self.row.causal:
                scores = scores.masked_fill(positions > positions[rows, None], -math.inf)
            part = scores.softmax(-1) @ v
            torch.autograd.backward((part * d_o[:, rows]).sum())
            o[:, rows] = part.detach()
        inputs = {"dQ": q, "dK": k, "dV": v}
        return {"O": o} | {name: t.grad for name, t in inputs.items() if t.grad is not None}

    def check(self, results: dict[str, torch.Tensor]) -> None:
        """Raise unless each block of sampled rows is within two epsilons of its own size.

        Blocks, since the terms of one row can cancel and leave only the rounding of O.
        """
        for name, result in results.items():
            if not result.isfinite().all():
                raise ArithmeticError(f"{name} is not finite")
            for at, truth in self._truth.items():
                error = _block_rms(self._sample(result, at) - truth[name])
                tolerance = 2 * torch.finfo(result.dtype).eps * _block_rms(truth[name])
                shares = (error / (tolerance + ERROR_FLOOR)).amax(0)
                if not shares.max() <= 1:
                    raise ArithmeticError(
                        f"{name} is wrong at batch {at[0]}, KV head {at[1]}, rows from "
                        f"{int(shares.argmax()) * JUDGED_ROWS}: "
                        f"{float(shares.max()):.3g} times the tolerance"
                    )


def _block_rms(values: torch.Tensor) -> torch.Tensor:
    squares = values.square().mean(-1)
    return torch.nn.functional.avg_pool1d(squares, JUDGED_ROWS, ceil_mode=True).sqrt()
