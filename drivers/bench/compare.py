"""Check and time isograd beside its peers, in one process and by one method."""

import argparse
import importlib.metadata
import importlib.util
import json
import sys
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path

import binding
import judge
import targets
import torch
from peers import FA3_MODULE, ISOGRAD, Pass, Peer, all_peers
from plan import DIRECTIONS, Plan, Row
from problem import Problem
from table import Result, failures, markdown, summary
from timing import Timer


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="--set, --shape, --rows and --only choose rows, as for isograd-bench.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--peers", help="some of isograd,cudnn,fa2,fa2-det,fa3,fa3-det,efficient,flex (all)")
    for direction in DIRECTIONS:
        add(f"--{direction}", action="store_true", help=f"time the {direction} alone")
    add("--repeats", type=int, default=11, metavar="N", help="timed calls for each median (11)")
    add("--rest", type=int, default=20, metavar="MS", help="idle time before a measurement (20)")
    add("--sustain", type=float, default=0, metavar="S", help="time S seconds of unbroken calls")
    add("--no-check", action="store_true", help="time without checking the results")
    add("--json", type=argparse.FileType("w"), metavar="FILE", help="also save the results")
    add("--chart", type=Path, metavar="FILE", help="also draw the tables; needs Matplotlib")
    add("--build", type=Path, default=binding.BUILD, metavar="DIR", help="(build/cuda)")
    add("--library", type=Path, metavar="FILE", help="another libisograd.so than the build's")
    return parser


def choose_peers(peers: dict[str, Peer], names: str | None) -> dict[str, Peer]:
    if not importlib.util.find_spec(FA3_MODULE):
        peers = {name: peer for name, peer in peers.items() if not name.startswith("fa3")}
    chosen = dict.fromkeys(names.split(",") if names else peers)
    if missing := [name for name in chosen if name not in peers]:
        sys.exit(f"compare.py: no peer '{missing[0]}' is installed; there are {', '.join(peers)}")
    return {name: peers[name] for name in chosen}


def check(problem: Problem, run: Pass, result: Result) -> None:
    first = {name: tensor.clone() for name, tensor in run().items()}
    if problem.row.dropout and result.peer != ISOGRAD:  # a peer draws masks of its own
        judge.require_finite(first)
        return
    problem.check(first)
    result.same_bits = all(
        torch.equal(first[name].view(torch.int16), tensor.view(torch.int16))
        for name, tensor in run().items()
    )
    if result.peer == ISOGRAD and not result.same_bits:
        raise ArithmeticError("two runs differ in bits")


def reason(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0]


def measure(
    problem: Problem, peer: Peer, timer: Timer, results: list[Result], *, checked: bool
) -> None:
    """Fill in `results`. Whatever a peer raises costs only its own cells."""
    prepare = cache(partial(peer.prepare, problem))
    for result in results:
        try:
            passes = prepare()
            passes["forward"]()
            run = passes[result.direction]
            run()  # a first call may compile or load kernels
            if checked:
                check(problem, run, result)
            result.microseconds = timer.microseconds(run)
            result.tflops = problem.row.flops(result.direction) / result.microseconds * 1e-6
        except Exception as error:
            result.failure = reason(error)
            result.refused = isinstance(error, binding.RefusedError)


def peers_of(row: Row, plan: Plan, peers: dict[str, Peer]) -> list[tuple[Peer, tuple[str, ...]]]:
    """Return who runs which passes of a row: on one that only targets need, just their peers."""
    runs = []
    for name, peer in peers.items():
        wanted = name == ISOGRAD or row in plan.tabled
        own = tuple(d for d in peer.directions if wanted or name in plan.rivals(row, d))
        if own and peer.serves(row):
            runs.append((peer, own))
    return runs


def describe(options: argparse.Namespace) -> str:
    cudnn = torch.backends.cudnn.version() or 0
    parts = [
        torch.cuda.get_device_name(),
        f"CUDA {torch.version.cuda}",
        f"PyTorch {torch.__version__} with its FlashAttention-2",
        f"cuDNN {cudnn // 10000}.{cudnn // 100 % 100}.{cudnn % 100}",
    ]
    for package in importlib.metadata.distributions(name="flash_attn_3"):
        parts.append(f"FlashAttention-3 {package.version}")
    sustained = f"mean over {options.sustain:g} seconds of unbroken calls"
    parts.append(sustained if options.sustain else f"median of {options.repeats}")
    return ", ".join(parts) + (", results NOT CHECKED." if options.no_check else ".")


def print_tables(rows: list[Row], peers: dict[str, Peer], results: list[Result]) -> list[Result]:
    """Print a table for each pass, and their summary. Return the results in them."""
    results = [result for result in results if result.row in rows]
    deterministic = {peer.name: peer.deterministic for peer in peers.values()}
    for direction in dict.fromkeys(result.direction for result in results):
        print("\n" + markdown(rows, deterministic, results, direction))
    if text := summary(rows, deterministic, results):
        print("\n" + text)
    return results


def main() -> int:
    parser = make_parser()
    options, row_flags = parser.parse_known_args()
    if options.repeats < 1 or options.rest < 0 or not 0 <= options.sustain <= 600:
        parser.error("--repeats is at least 1, --rest at least 0, and --sustain from 0 to 600")
    if options.chart and not importlib.util.find_spec("matplotlib"):
        parser.error("--chart needs Matplotlib: pip install matplotlib")
    try:
        plan = Plan(options.build, row_flags)
        library = binding.load(options.library or options.build / "libisograd.so")
    except OSError as error:
        sys.exit(f"compare.py: {error}; './run bench' builds the library and the benchmark")
    peers = choose_peers(all_peers(library), options.peers)
    if not torch.cuda.is_available():
        sys.exit("compare.py: the comparison needs an NVIDIA GPU, and PyTorch found none")

    directions = [name for name in DIRECTIONS if getattr(options, name)] or list(plan.directions)
    setup = describe(options)
    timer = Timer(options.repeats, options.rest, options.sustain)
    results: list[Result] = []
    for number, row in enumerate(plan.rows, 1):
        print(f"{number}/{len(plan.rows)} {row}", file=sys.stderr)
        cells = {
            peer: [Result(row, peer.name, name) for name in directions if name in own]
            for peer, own in peers_of(row, plan, peers)
        }
        row_results = [result for own in cells.values() for result in own]
        results += row_results
        try:
            problem = Problem(row, library)
        except RuntimeError as error:  # out of memory, or an earlier kernel's fault
            for result in row_results:
                result.failure = f"no inputs: {reason(error)}"
            continue
        for peer, own in cells.items():
            measure(problem, peer, timer, own, checked=not options.no_check)

    print(setup)
    tabled = print_tables(plan.tabled, peers, results)
    if plan.targets:
        print("\n" + targets.markdown(plan.targets, peers, results))
    if means := targets.means(plan.targets, peers, results):
        print("", *means, sep="\n")
    if notes := failures([result for result in results if result.row not in plan.tabled]):
        print("", *notes, sep="\n")
    if options.json:
        with options.json as file:
            json.dump({"setup": setup, "results": [asdict(r) for r in results]}, file, indent=1)
    if options.chart and any(result.tflops for result in tabled):
        import chart

        chart.draw(options.chart, plan.tabled, tabled, torch.cuda.get_device_name())
    return int(any(result.failure for result in results if result.peer == ISOGRAD))


if __name__ == "__main__":
    sys.exit(main())
