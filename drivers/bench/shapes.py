"""Time isograd beside its unordered peers on real models' shapes and on drawn ones."""

import argparse
import importlib.util
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import geometric_mean

import binding
import compare
import torch
from peers import FA3_MODULE, ISOGRAD, Peer, all_peers
from plan import DIRECTIONS, Row
from problem import Problem
from shape_rows import LEAST_US, MODELS, MOST_US, drawn_rows
from table import Result, failures, grid
from timing import Timer

PYTORCHS = ("cudnn", "fa2", "efficient")
PASSES = {**{name: (name,) for name in DIRECTIONS}, "both": DIRECTIONS}
WORST_SHOWN = 10
MOST_UNSERVED = 10


@dataclass(frozen=True)
class Race:
    """Every implementation's results on one row."""

    name: str
    row: Row
    results: list[Result]

    def _time(self, peer: str, passes: str) -> float | None:
        own = [r for r in self.results if r.peer == peer and r.direction in PASSES[passes]]
        times = [r.microseconds for r in own if r.microseconds]
        return sum(times) if len(times) == len(PASSES[passes]) else None

    def best(self, passes: str) -> tuple[float, str] | None:
        """The one peer with the least sum over these passes, and that sum."""
        peers = {r.peer for r in self.results} - {ISOGRAD}
        return min(((t, peer) for peer in peers if (t := self._time(peer, passes))), default=None)

    def ratio(self, passes: str) -> float | None:
        ours, best = self._time(ISOGRAD, passes), self.best(passes)
        return best[0] / ours if ours and best else None

    def has_failed(self) -> bool:
        return any(r.failure for r in self.results if r.peer == ISOGRAD)

    def cells(self) -> list[str]:
        row, best = self.row, self.best("both")
        options = [name for name in ("causal", "bias", "padding") if getattr(row, name)]
        ours = [self._time(ISOGRAD, name) for name in DIRECTIONS]
        theirs = [found and found[0] for found in map(self.best, DIRECTIONS)]
        return [
            self.name,
            f"{row.b}",
            f"{row.q or row.s} x {row.s}",
            f"{row.h}/{row.hk}",
            f"{row.d}/{row.dv}" if row.dv else f"{row.d}",
            ", ".join(options),
            *(" / ".join(f"{t:.0f}" if t else "-" for t in times) for times in (ours, theirs)),
            f"{ratio:.2f}x {best[1]}" if best and (ratio := self.ratio("both")) else "-",
        ]


def run_race(
    name: str, problem: Problem, peers: Iterable[Peer], timer: Timer, *, checked: bool
) -> Race:
    """A peer that does not serve the row refuses it, so all are asked."""
    results = []
    for peer in peers:
        own = [Result(problem.row, peer.name, direction) for direction in DIRECTIONS]
        compare.measure(problem, peer, timer, own, checked=checked)
        results += own
    return Race(name, problem.row, results)


def run_aloud(
    name: str, row: Row, make: Callable[[], Problem], measure: Callable[[Problem], Race]
) -> Race:
    """A run that hangs or is stopped has then named its row, and given those before it."""
    print(f"{name}: {row}", file=sys.stderr)
    try:
        race = measure(make())
    except RuntimeError as error:  # out of memory, or an earlier kernel's fault
        failure = f"no inputs: {compare.reason(error)}"
        race = Race(name, row, [Result(row, ISOGRAD, DIRECTIONS[0], failure=failure)])
    faults = [result for result in race.results if not result.refused]
    print(" | ".join(race.cells()), *failures(faults), sep="\n", file=sys.stderr)
    return race


def drawn_races(seed: int, run: Callable[[str, Row], Race]) -> Iterator[Race]:
    """The draws that count, as one on which isograd fails always does.

    One that no peer serves is passed over. Many of those in a row end the draws.
    """
    unserved = 0
    for number, row in enumerate(drawn_rows(seed), 1):
        race = run(f"draw {number}", row)
        best = race.best("both")
        unserved = 0 if best else unserved + 1
        if race.has_failed() or (best and LEAST_US <= best[0] <= MOST_US):
            yield race
        if unserved == MOST_UNSERVED:
            print(f"no peer serves {unserved} draws in a row", file=sys.stderr)
            return


def report(title: str, races: list[Race], shown: int | None = None) -> str:
    """A table of all the rows, or of the `shown` worst, and each pass's mean and worst ratio."""
    listed = races if shown is None else sorted(races, key=lambda r: r.ratio("both") or 0)[:shown]
    head = ["", "B", "queries x keys", "H/Hkv", "D", "", ISOGRAD, "best peer", "both passes"]
    lines = [f"{title}, microseconds, forward / backward.", ""]
    lines += [grid(head, [race.cells() for race in listed]), ""]
    for passes in PASSES:
        if ratios := [(ratio, race.name) for race in races if (ratio := race.ratio(passes))]:
            lines.append(
                f"- {passes}: geomean {geometric_mean(ratio for ratio, _ in ratios):.3f}x, "
                f"worst {min(ratios)[0]:.3f}x ({min(ratios)[1]}), "
                f"on {len(ratios)} of {len(races)} rows"
            )
    wrong = [r for race in races for r in race.results if r.peer == ISOGRAD or not r.refused]
    return "\n".join(lines + failures(wrong))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--models", nargs="*", choices=MODELS, default=MODELS, metavar="NAME", help="(all)")
    add("--draws", type=int, default=200, metavar="N", help="drawn rows that count (200)")
    add("--seed", type=int, default=1, metavar="N", help="of the draws (1)")
    add("--no-check", action="store_true", help="time without checking the results")
    add("--chart", type=Path, metavar="FILE", help="also draw the models' rows; needs Matplotlib")
    add("--library", type=Path, default=binding.BUILD / "libisograd.so", metavar="FILE")
    options = parser.parse_args(namespace=argparse.Namespace(repeats=9, sustain=0))
    if options.draws < 0:
        parser.error("--draws is at least 0")
    if options.chart and not importlib.util.find_spec("matplotlib"):
        parser.error("--chart needs Matplotlib: pip install matplotlib")
    library = binding.load_for_gpu("shapes", options.library)
    peers, timer = all_peers(library), Timer(options.repeats, rest_ms=20)

    def run(rivals: tuple[str, ...], name: str, row: Row) -> Race:
        chosen = [peers[peer] for peer in (ISOGRAD, *rivals)]
        measure = partial(run_race, name, peers=chosen, timer=timer, checked=not options.no_check)
        return run_aloud(name, row, partial(Problem, row, library), measure)

    print(compare.describe(options))
    models = [run(PYTORCHS, name, MODELS[name]) for name in options.models]
    if models:
        print("\n" + report("Real models' shapes, beside PyTorch's fused backends", models))
    ratios = {race.name: {d: r for d in DIRECTIONS if (r := race.ratio(d))} for race in models}
    if options.chart and any(ratios.values()):
        import chart

        chart.draw_ratios(options.chart, ratios, torch.cuda.get_device_name())
    rivals = (*PYTORCHS, "fa3") if importlib.util.find_spec(FA3_MODULE) else PYTORCHS
    drawn = list(islice(drawn_races(options.seed, partial(run, rivals)), options.draws))
    if drawn:
        title = f"The worst of {len(drawn)} shapes drawn from seed {options.seed}"
        print("\n" + report(f"{title}, beside {', '.join(rivals)}", drawn, WORST_SHOWN))
    return int(len(drawn) < options.draws or any(race.has_failed() for race in models + drawn))


if __name__ == "__main__":
    sys.exit(main())
