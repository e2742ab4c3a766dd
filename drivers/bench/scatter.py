"""Check and time scatter-add, gather and bags beside PyTorch, in one process and by one method."""

import argparse
import ctypes
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any, TypeVar

import bags
import binding
import torch
from scatter_problem import SETS, Problem, Row
from table import grid
from timing import Timer

T = TypeVar("T")
TITLES = {
    "row": "Scatter-add by row",
    "small": "Scatter-add of few ids",
    "narrow": "Scatter-add of few or narrow rows",
    "element": "Scatter-add with an id for each element",
    "gather": "Gather",
}


def in_order(call: Callable[[], object]) -> None:
    torch.use_deterministic_algorithms(mode=True)
    call()
    torch.use_deterministic_algorithms(mode=False)


def peers_of(problem: Problem) -> dict[str, Callable[[], object]]:
    table, ids, values = problem.table, problem.ids, problem.values
    if problem.row.kind == "gather":
        return {"index_select": partial(torch.index_select, table, 0, ids, out=values)}
    scatter_add = partial(table.scatter_add_, 0, problem.expanded_ids, values)
    if problem.row.kind == "element":
        return {"scatter_add_": scatter_add, "scatter_add_ determ.": partial(in_order, scatter_add)}
    index_add = partial(table.index_add_, 0, ids, values)
    backward = torch.ops.aten.embedding_dense_backward
    return {
        "scatter_add_": scatter_add,
        "index_add_": index_add,
        "index_add_ determ.": partial(in_order, index_add),
        "embedding backward": partial(backward, values, ids, len(table), -1, False),
    }


@dataclass
class Result:
    """One row's times, in microseconds."""

    row: Row
    floor: float
    ours: float
    peers: dict[str, float]

    @property
    def lead(self) -> float:
        return min(self.peers.values()) / self.ours

    def cells(self) -> list[str]:
        times = [f"{time:.0f}" for time in (self.floor, self.ours, *self.peers.values())]
        lead = [f"{self.lead:.2f}x"] if self.peers else []
        return [*self.row.cells(), *times, f"{self.floor / self.ours:.0%}", *lead]


def measure(row: Row, library: ctypes.CDLL, timer: Timer, *, alone: bool) -> Result:
    problem = Problem(row)
    call = problem.isograd(library)
    problem.check(call)
    ours = timer.microseconds(call)
    calls = {} if alone else peers_of(problem)
    peers = {name: timer.microseconds(peer, may_wait=True) for name, peer in calls.items()}
    return Result(row, problem.floor_microseconds(), ours, peers)


def markdown(name: str, results: list[Result]) -> str:
    peers = list(results[0].peers)
    head = ["ids", "rows", "width", "dtype", "spread", "floor", "isograd", *peers, "of the floor"]
    table = grid(head + ["over the best"] * bool(peers), [result.cells() for result in results])
    lines = [f"{TITLES[name]}, microseconds.", "", table]
    if peers:
        leads = [result.lead for result in results if result.row.spread != "one"]
        mean = geometric_mean(leads)
        lines += ["", f"Over the {len(leads)} uniform and Zipf rows: {mean:.2f}x the best peer."]
        if name == "narrow":
            mean = geometric_mean(result.peers["index_add_"] / result.ours for result in results)
            lines[-1] += f" Over index_add_ alone: {mean:.2f}x."
    return "\n".join(lines)


def measure_each(timed: Callable[[Any], T], rows: Sequence[object]) -> list[T]:
    results = []
    for row in rows:
        try:
            results.append(timed(row))
        except (ArithmeticError, binding.RefusedError) as error:
            sys.exit(f"scatter.py: {row}: {error}")
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    names = [*SETS, "bags"]
    add("--set", nargs="+", choices=names, default=names, help="the tables to make (all)")
    add("--alone", action="store_true", help="time isograd without its peers")
    add("--library", type=Path, default=binding.BUILD / "libisograd.so", metavar="FILE")
    options = parser.parse_args()
    library = binding.load_for_gpu("scatter", options.library)
    # Or the deterministic calls would also fill every tensor that they allocate.
    torch.utils.deterministic.fill_uninitialized_memory = False

    timer = Timer(repeats=11, rest_ms=20)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, median of 11.")
    for name in options.set:
        if name == "bags":
            timed = partial(bags.measure, library=library, timer=timer, alone=options.alone)
            text = bags.markdown(measure_each(timed, bags.JOBS))
        else:
            timed_row = partial(measure, library=library, timer=timer, alone=options.alone)
            text = markdown(name, measure_each(timed_row, SETS[name]))
        print("\n" + text, flush=True)


if __name__ == "__main__":
    main()
