"""The bags of the scatter benchmark: weighted sums of rows, and their two gradients."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass

import binding
import judge
import torch
from scatter_problem import DTYPES, FLOOR_BYTES_A_MICROSECOND, draw_ids
from table import grid
from timing import Timer

PASSES = {"forward": "ig_gather", "backward": "ig_scatter_add", "weights": "ig_gather_dot"}


@dataclass(frozen=True)
class Job:
    """`ids` entries in bags of `each`. The bags that are left over are empty."""

    name: str
    bags: int
    ids: int
    each: int
    rows: int
    width: int
    spread: str
    dtype: str = "bf16"


JOBS = (
    *(Job("MoE combine", 16384, 131072, 8, 131072, 4096, "once", dtype) for dtype in DTYPES),
    *(Job("recommender", 65536, 2**21, 32, 10**6, 128, "zipf", dtype) for dtype in DTYPES),
    Job("MoE decode", 64, 512, 8, 512, 7168, "once"),
    Job("graph", 2**20, 2**22, 4, 2**20, 16, "uniform", "f32"),
    Job("one bag", 1, 2**20, 2**20, 10**6, 128, "uniform"),
    Job("empty bags", 2**20, 1024, 8, 1000, 128, "uniform"),
)


class Problem:
    """One job's tensors, which every implementation shares."""

    def __init__(self, job: Job, device: str = "cuda") -> None:
        torch.manual_seed(0)
        self.job = job
        dtype = DTYPES[job.dtype]
        self.ids = draw_ids(job.ids, job.rows, job.spread, device).int()
        self.offsets = (
            (torch.arange(job.bags + 1, device=device) * job.each).clamp(max=job.ids).int()
        )
        self.bag_of = torch.arange(job.ids, device=device) // job.each
        self.weights = torch.rand(job.ids, device=device)
        self.table = torch.randn(job.rows, job.width, dtype=dtype, device=device)
        self.d_out = torch.randn(job.bags, job.width, dtype=dtype, device=device)
        like = (self.d_out, self.table, self.weights)
        self.results = dict(zip(PASSES, map(torch.empty_like, like), strict=True))

    def floor_microseconds(self, which: str) -> float:
        """Each row that a pass needs moves once, and the backward writes the whole table."""
        job = self.job
        named, filled = len(torch.unique(self.ids)), job.ids // job.each
        rows = {
            "forward": named + job.bags,
            "backward": job.rows + filled,
            "weights": named + filled,
        }
        lists = self.ids.nbytes + self.weights.nbytes + self.offsets.nbytes
        return float(rows[which] * self.table[0].nbytes + lists) / FLOOR_BYTES_A_MICROSECOND

    def isograd(self, library: ctypes.CDLL, which: str) -> Callable[[], object]:
        result = binding.view(self.results[which])
        rows = binding.Rows(
            table=result if which == "backward" else binding.view(self.table),
            values=result if which == "forward" else binding.view(self.d_out),
            **{name: binding.view(getattr(self, name)) for name in ("ids", "weights", "offsets")},
            overwrite=True,
        )
        structs = (rows, result) if which == "weights" else (rows,)
        return binding.Call(library, PASSES[which], self.table.device.type, *structs)

    def _in_f64(self, which: str, table: torch.Tensor, d_out: torch.Tensor) -> torch.Tensor:
        table, d_out, weights = table.double(), d_out.double(), self.weights.double()[:, None]
        if which == "forward":
            return torch.zeros_like(d_out).index_add_(0, self.bag_of, table[self.ids] * weights)
        if which == "backward":
            return torch.zeros_like(table).index_add_(0, self.ids, d_out[self.bag_of] * weights)
        return (table[self.ids] * d_out[self.bag_of]).sum(1)

    def check(self, which: str, call: Callable[[], object]) -> None:
        """Hold every element to PyTorch in f64, and a second run to the same bits."""
        result = self.results[which]
        runs = []
        for _ in range(2):
            result.fill_(torch.nan)
            call()
            runs.append(result.clone().view(torch.int16))
        if not torch.equal(*runs):
            raise ArithmeticError(f"two runs of the {which} differ in bits")
        exact = self._in_f64(which, self.table, self.d_out)
        terms = self._in_f64(which, self.table.abs(), self.d_out.abs())
        judge.require_rounded_once(f"the {which}", result, exact, terms)

    def peers(self, which: str) -> dict[str, Callable[[], object]]:
        """embedding_bag, and the same in plain ops, which make an [ids, width] tensor."""
        job, ids = self.job, self.ids
        filled = job.ids // job.each
        weights = self.weights.to(self.table.dtype)
        d_out = self.d_out[:filled, None]

        def bagged(table: torch.Tensor, factors: torch.Tensor) -> torch.Tensor:
            options = {"mode": "sum", "per_sample_weights": factors, "include_last_offset": True}
            return torch.nn.functional.embedding_bag(ids, table, self.offsets, **options)

        def gathered() -> torch.Tensor:
            return self.table.index_select(0, ids).view(filled, job.each, job.width)

        def product() -> torch.Tensor:
            out = weights.view(filled, 1, job.each) @ gathered()
            return (
                out
                if filled == job.bags
                else out.new_zeros(self.d_out.shape)[:filled].copy_(out[:, 0])
            )

        def added() -> torch.Tensor:
            terms = (weights.view(filled, job.each, 1) * d_out).flatten(0, 1)
            return torch.zeros_like(self.table).index_add_(0, ids, terms)

        if which == "forward":
            return {"embedding_bag": lambda: bagged(self.table, weights), "plain ops": product}
        plain = added if which == "backward" else lambda: d_out @ gathered().mT
        if which == "weights" and job.dtype == "bf16":
            return {"plain ops": plain}  # embedding_bag has no such kernel.
        leaf = (self.table if which == "backward" else weights).detach().requires_grad_()
        out = bagged(leaf, weights) if which == "backward" else bagged(self.table, leaf)
        return {
            "embedding_bag": lambda: torch.autograd.grad(out, leaf, self.d_out, retain_graph=True),
            "plain ops": plain,
        }


def measure(job: Job, library: ctypes.CDLL, timer: Timer, *, alone: bool) -> list[list[str]]:
    """Return the table's line for each pass."""
    problem = Problem(job)
    lines = []
    for which in PASSES:
        call = problem.isograd(library, which)
        problem.check(which, call)
        floor, ours = problem.floor_microseconds(which), timer.microseconds(call)
        calls = {} if alone else problem.peers(which)
        peers = {name: timer.microseconds(peer, may_wait=True) for name, peer in calls.items()}
        times = (floor, ours, peers.get("embedding_bag"), peers.get("plain ops"))
        cells = ["" if time is None else f"{time:.0f}" for time in times]
        lead = f"{min(peers.values()) / ours:.2f}x" if peers else ""
        lines.append([job.name, job.dtype, which, *cells, f"{floor / ours:.0%}", lead])
    return lines


def markdown(results: list[list[list[str]]]) -> str:
    times = ["floor", "isograd", "embedding_bag", "plain ops"]
    head = ["job", "dtype", "pass", *times, "of the floor", "over the best"]
    return "Bags, microseconds.\n\n" + grid(head, [line for lines in results for line in lines])
