"""A benchmark row's inputs, and the f64 results that every implementation is held to."""

import ctypes
import math
from functools import cached_property, partial
from itertools import accumulate

import binding
import judge
import torch
from patterns import Pattern
from plan import Row

DTYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32}
QUERY_CHUNK = 2048
SINK_LOGIT = 20
SHARP_FACTOR = 8

Place = tuple[int, int]  # a sequence and a KV head
Tensors = dict[str, torch.Tensor]


class Problem:
    """Inputs in [B, S, H, D] or in pages, and the truth for the batch's first and last KV head."""

    def __init__(self, row: Row, library: ctypes.CDLL, device: str = "cuda") -> None:
        self.row = row
        self._library = library
        self._starts = list(accumulate(row.query_lengths, initial=0))
        generator = torch.Generator(device).manual_seed(0)
        normal = partial(torch.randn, dtype=DTYPES[row.dtype], device=device, generator=generator)
        self.places = self._places(device)
        queries = (1, self._starts[-1]) if row.packed or row.chunk else (row.b, row.q or row.s)
        keys = queries if row.packed else (row.b, row.s)
        if row.page:
            keys = (self.places["page_table"].numel(), row.page)
        dv = row.dv or row.d
        self.q, self.k = normal((*queries, row.h, row.d)), normal((*keys, row.hk, row.d))
        if row.v == "transposed":
            self.v = normal((row.b, row.hk, dv, row.s)).permute(0, 3, 1, 2)
        else:
            self.v = self.k[..., :dv] if row.v == "k" else normal((*keys, row.hk, dv))
        self.d_o = normal((*queries, row.h, dv))
        if row.data == "sink":
            self._plant_sink()
        elif row.data == "sharp":
            self.q *= SHARP_FACTOR
        self.sink = normal((row.h,), dtype=torch.float32) if row.sinks else None
        self.bias = normal((1, row.h, row.s, row.s)) if row.bias else None
        self.padding = None
        if row.padding:
            self.padding = self.q.new_zeros((row.b, 1, 1, row.s))
            self.padding[1::2, ..., row.s - row.s // 4 :] = -math.inf
        slopes = [[2 ** (-8 * (head + 1) / row.h) for head in range(row.h)]]
        self.alibi = torch.tensor(slopes, device=device) if row.alibi else None
        self.pattern = Pattern(row, library, device) if row.pattern else None
        inputs = {"dQ": self.q, "dK": self.k, "dV": self.v, "dSink": self.sink, "dBias": self.bias}
        self.learned = {name: t for name, t in inputs.items() if t is not None}

    def _places(self, device: str) -> Tensors:
        """Return the fields of the call that say where each sequence is."""
        row = self.row
        places = {}
        if row.packed or row.chunk:
            places["cu_seqlens_q"] = torch.tensor(self._starts)
        if row.packed:
            places["cu_seqlens_k"] = places["cu_seqlens_q"]
        if row.page:
            pages = row.b * math.ceil(row.s / row.page)
            order = torch.randperm(pages, generator=torch.Generator().manual_seed(0))
            places |= {"page_table": order.view(row.b, -1), "seqlens_k": torch.tensor(row.lengths)}
        return {name: tensor.to(device, torch.int32) for name, tensor in places.items()}

    def _plant_sink(self) -> None:
        """Make the first column equal in every query, and 0 in every key but key 0."""
        root = math.sqrt(SINK_LOGIT * math.sqrt(self.row.d))
        self.q[..., 0] = root
        self.k[..., 0] = 0
        if self.row.packed:
            self.k[0, self._starts[:-1], :, 0] = root
        elif self.row.page:
            self.k[self.places["page_table"][:, 0].long(), 0, :, 0] = root
        else:
            self.k[:, 0, :, 0] = root

    def _heads(self, tensor: torch.Tensor, kv_head: int) -> torch.Tensor:
        """Return, in f64, the part of [heads, ...] that goes with a KV head."""
        return tensor.chunk(self.row.hk)[kv_head].double()

    def _sample(self, tensor: torch.Tensor, at: Place, *, of_keys: bool = False) -> torch.Tensor:
        """Return a place's part of [B, S, H, D], as f64 [heads, S, D]."""
        sequence, kv_head = at
        if of_keys and self.row.page:
            rows = tensor[self.places["page_table"][sequence].long()].flatten(0, 1)[: self.row.s]
        elif self.row.packed or self.row.chunk:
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
        if self.pattern:
            scores = scores.masked_fill(~self.pattern.visible[queries], -math.inf)
        if self.sink is None:
            return scores.softmax(-1)
        sinks = self._heads(self.sink, kv_head)[:, None, None].expand(-1, scores.shape[1], 1)
        return torch.cat((scores, sinks), -1).softmax(-1)[..., :-1]

    def _solve(self, at: Place, bias: torch.Tensor | None) -> Tensors:
        """Return a place's truth, and add to the gradient of `bias`."""
        row, (sequence, kv_head) = self.row, at
        q = self._sample(self.q, at).requires_grad_()
        k, v = (self._sample(t, at, of_keys=True).requires_grad_() for t in (self.k, self.v))
        d_o = self._sample(self.d_o, at)
        o = torch.empty_like(d_o)
        group, length, _ = q.shape
        diagonal = k.shape[1] - length
        if row.dropout:
            like = self.q[:1, :1, :group].expand(-1, k.shape[1], -1, -1)
            keep = binding.dropout_mask(self._library, like, row.dropout, sequence, kv_head * group)
        for first in range(0, length, QUERY_CHUNK):
            rows = slice(first, min(first + QUERY_CHUNK, length))
            scores = (q[:, rows] / math.sqrt(row.d)) @ k.mT
            if row.softcap:
                scores = row.softcap * (scores / row.softcap).tanh()
            if bias is not None:
                scores = scores + bias[:, rows, :length]
            if self.padding is not None:
                scores = scores + self.padding[sequence]
            weights = self._weights(scores, slice(diagonal + first, diagonal + rows.stop), kv_head)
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
                if name == "dBias":
                    got = self._heads(result[0], at[1])
                else:
                    got = self._sample(result, at, of_keys=name in ("dK", "dV"))
                place = f"{name} of sequence {at[0]} and KV head {at[1]}"
                judge.require_accurate(place, got, truth[name], self.q.dtype)
