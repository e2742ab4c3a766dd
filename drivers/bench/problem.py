"""A benchmark row's inputs, and the f64 results that every implementation is held to."""

import ctypes
import math
from functools import cached_property, partial
from itertools import accumulate

import binding
import judge
import torch
from plan import Row

DTYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32}
QUERY_CHUNK = 2048

Place = tuple[int, int]  # a sequence and a KV head
Tensors = dict[str, torch.Tensor]


class Problem:
    """Inputs in [B, S, H, D], and the truth for the first and the last KV head of the batch."""

    def __init__(self, row: Row, library: ctypes.CDLL, device: str = "cuda") -> None:
        self.row = row
        self._library = library
        self._starts = list(accumulate(row.lengths, initial=0))
        generator = torch.Generator(device).manual_seed(0)
        normal = partial(torch.randn, dtype=DTYPES[row.dtype], device=device, generator=generator)
        tokens = (1, self._starts[-1]) if row.packed else (row.b, row.s)
        self.q, self.k, self.v, self.d_o = (
            normal((*tokens, heads, row.d)) for heads in (row.h, row.hk, row.hk, row.h)
        )
        self.sink = normal((row.h,), dtype=torch.float32) if row.sinks else None
        self.bias = normal((1, row.h, row.s, row.s)) if row.bias else None
        slopes = [[2 ** (-8 * (head + 1) / row.h) for head in range(row.h)]]
        self.alibi = torch.tensor(slopes, device=device) if row.alibi else None
        self.cu_seqlens = (
            torch.tensor(self._starts, dtype=torch.int32, device=device) if row.packed else None
        )
        inputs = {"dQ": self.q, "dK": self.k, "dV": self.v, "dSink": self.sink, "dBias": self.bias}
        self.learned = {name: t for name, t in inputs.items() if t is not None}

    def _heads(self, tensor: torch.Tensor, kv_head: int) -> torch.Tensor:
        """Return, in f64, the part of [heads, ...] that goes with a KV head."""
        return tensor.chunk(self.row.hk)[kv_head].double()

    def _sample(self, tensor: torch.Tensor, at: Place) -> torch.Tensor:
        """Return a place's part of [B, S, H, D], as f64 [heads, S, D]."""
        sequence, kv_head = at
        if self.row.packed:
            rows = tensor[0, self._starts[sequence] : self._starts[sequence + 1]]
        else:
            rows = tensor[sequence]
        return self._heads(rows.transpose(0, 1), kv_head)

    def _weights(self, scores: torch.Tensor, queries: slice, kv_head: int) -> torch.Tensor:
        """Return the softmax of [heads, queries, keys], after ALiBi, the mask and the sinks."""
        positions = torch.arange(scores.shape[-1], device=scores.device)
        behind = positions[queries, None] - positions
        if self.alibi is not None:
            scores = scores - self._heads(self.alibi[0], kv_head)[:, None, None] * behind.abs()
        if self.row.causal:
            hidden = (behind < 0) | (behind >= (self.row.window or self.row.s))
            scores = scores.masked_fill(hidden, -math.inf)
        if self.sink is None:
            return scores.softmax(-1)
        sinks = self._heads(self.sink, kv_head)[:, None, None].expand(-1, scores.shape[1], 1)
        return torch.cat((scores, sinks), -1).softmax(-1)[..., :-1]

    def _solve(self, at: Place, bias: torch.Tensor | None) -> Tensors:
        """Return a place's truth, and add to the gradient of `bias`."""
        row, (sequence, kv_head) = self.row, at
        q, k, v = (self._sample(t, at).requires_grad_() for t in (self.q, self.k, self.v))
        d_o = self._sample(self.d_o, at)
        o = torch.empty_like(d_o)
        group, length, _ = q.shape
        if row.dropout:
            like = self.q[:1, :length, :group]
            keep = binding.dropout_mask(self._library, like, row.dropout, sequence, kv_head * group)
        for first in range(0, length, QUERY_CHUNK):
            rows = slice(first, min(first + QUERY_CHUNK, length))
            scores = (q[:, rows] / math.sqrt(row.d)) @ k.mT
            if row.softcap:
                scores = row.softcap * (scores / row.softcap).tanh()
            if bias is not None:
                scores = scores + bias[:, rows, :length]
            weights = self._weights(scores, rows, kv_head)
            if row.dropout:
                weights = weights * keep[:, rows] / (1 - row.dropout)
            part = weights @ v
            torch.autograd.backward((part * d_o[:, rows]).sum())
            o[:, rows] = part.detach()
        return {"O": o, "dQ": q.grad, "dK": k.grad, "dV": v.grad}

    def _truth_at(self, at: Place) -> Tensors:
        if self.bias is None:
            return self._solve(at, None)
        sequence, kv_head = at
        bias = self._heads(self.bias[0], kv_head).requires_grad_()
        solved = [self._solve((each, kv_head), bias) for each in range(self.row.b)]
        return solved[sequence] | {"dBias": bias.grad}

    @cached_property
    def _truth(self) -> dict[Place, Tensors]:
        """Packed, the first sequence is the shortest, so the longest stands in for it."""
        first = self.row.lengths.index(self.row.s)
        return {at: self._truth_at(at) for at in ((first, 0), (self.row.b - 1, self.row.hk - 1))}

    def check(self, results: Tensors) -> None:
        """Raise unless every element is finite, and the sampled heads are accurate.

        The terms of a sink's gradient can cancel, so only isograd-bench judges it.
        """
        judge.require_finite(results)
        for at, truth in self._truth.items():
            for name in (name for name in results if name in truth):
                result = results[name]
                got = self._heads(result[0], at[1]) if name == "dBias" else self._sample(result, at)
                place = f"{name} of sequence {at[0]} and KV head {at[1]}"
                judge.require_accurate(place, got, truth[name], self.q.dtype)
