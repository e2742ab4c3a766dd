"""A top-k row's inputs, and the samples in f64 that its results are held to."""

import math
from functools import cached_property, partial

import judge
import torch
from topk_ids import make_ids
from topk_rows import Row

DTYPE = torch.bfloat16
SAMPLED_QUERIES = 32
SAMPLED_KEYS = 32
QUERY_CHUNK = 1024

Tensors = dict[str, torch.Tensor]


def _spread(count: int, total: int, device: torch.device) -> torch.Tensor:
    """Return the first place, the last, and seeded others, so that no tile size hides them all."""
    between = torch.randperm(total, generator=torch.Generator().manual_seed(0))[: count - 2]
    return torch.cat((torch.tensor([0, total - 1]), between)).unique().to(device)


class Problem:
    """Inputs in [B, S, H, D], with K in shuffled pages if the row has them."""

    def __init__(self, row: Row, device: str = "cuda") -> None:
        self.row = row
        self.scale = row.d**-0.5
        generator = torch.Generator(device).manual_seed(0)
        normal = partial(torch.randn, dtype=DTYPE, device=device, generator=generator)
        self.ids = make_ids(row, generator)
        self.lengths = (self.ids >= 0).sum(-1, dtype=torch.int32).flatten()
        self.places: Tensors = {}
        keys = (row.b, row.s)
        if row.page:
            keys = (row.b * math.ceil(row.s / row.page), row.page)
            order = torch.randperm(keys[0], device=device, generator=generator).int()
            self.places["page_table"] = order.view(row.b, -1)
            self.places["seqlens_k"] = order.new_full((row.b,), row.s)
        self.q = normal((row.b, row.q or row.s, row.h, row.d))
        self.k = normal((*keys, 1, row.d))
        self.d_o = normal((*self.q.shape[:-1], row.dv))
        self.queries = _spread(SAMPLED_QUERIES, len(self.lengths), self.q.device)
        self.keys = _spread(SAMPLED_KEYS, row.s, self.q.device)

    def _sample(self, tensor: torch.Tensor) -> torch.Tensor:
        """Return the sampled queries of [B, S, ...]."""
        return tensor.flatten(0, 1)[self.queries]

    @cached_property
    def _truth_of_queries(self) -> Tensors:
        row, ids = self.row, self._sample(self.ids).long()
        sequences, keys = self.queries[:, None] // self.q.shape[1], ids[:, 0].clamp(min=0)
        if row.page:
            pages = self.places["page_table"][sequences, keys // row.page].long()
            k = self.k[pages, keys % row.page, 0].double()
        else:
            k = self.k[sequences, keys, 0].double()
        q = self._sample(self.q).double()
        scores = (self.scale * q @ k.mT).masked_fill(ids < 0, -math.inf)
        p, v = scores.softmax(-1), k[..., : row.dv]
        d_p = self._sample(self.d_o).double() @ v.mT
        d_scores = p * (d_p - (p * d_p).sum(-1, keepdim=True))
        return {
            "O": p @ v,
            "LSE": scores.logsumexp(-1),
            "key_weights": p.sum(1, keepdim=True),
            "dQ": self.scale * d_scores @ k,
        }

    def _truth_of_keys(self, o: torch.Tensor, lse: torch.Tensor) -> torch.Tensor:
        """Return dK plus dV of the first sequence's sampled keys.

        With the forward's O and LSE, a key's gradient needs no other key.
        """
        row = self.row
        k = self.k[0, self.keys, 0].double()
        d_k = torch.zeros_like(k)
        for first in range(0, self.q.shape[1], QUERY_CHUNK):
            ids = self.ids[0, first : first + QUERY_CHUNK, 0]
            # Column 0 counts the empty slots.
            counts = ids.new_zeros((len(ids), 1 + row.s))
            counts = counts.scatter_add_(1, ids.long() + 1, torch.ones_like(ids))[:, 1 + self.keys]
            naming = counts.any(1).nonzero().flatten()
            q, d_o, own_o = (t[0, first + naming].double() for t in (self.q, self.d_o, o))
            p = (self.scale * (q @ k.T) - lse[0].T[first + naming, :, None]).exp()
            p *= counts[naming, None]
            d_scores = p * (d_o @ k[:, : row.dv].T - (d_o * own_o).sum(-1, keepdim=True))
            d_k += self.scale * d_scores.flatten(0, 1).T @ q.flatten(0, 1)
            d_k[:, : row.dv] += p.flatten(0, 1).T @ d_o.flatten(0, 1)
        return d_k

    def check(self, results: Tensors, forward: Tensors) -> None:
        """Raise unless every element is finite, and each sampled query and key is accurate."""
        judge.require_finite(results)
        for name, result in results.items():
            if name == "dK":
                exact = self._truth_of_keys(forward["O"], forward["LSE"])[:, None]
                judge.require_accurate("dK of the sampled keys", result[0, self.keys], exact, DTYPE)
            elif name == "LSE":
                error = (self._sample(result.mT) - self._truth_of_queries[name]).abs().max()
                if not error <= torch.finfo(DTYPE).eps / 2:
                    raise ArithmeticError(f"LSE of the sampled queries is off by {error:.3g}")
            else:
                got, exact = self._sample(result), self._truth_of_queries[name]
                judge.require_accurate(f"{name} of the sampled queries", got, exact, DTYPE)
