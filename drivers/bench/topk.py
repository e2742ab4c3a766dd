"""Check and time top-k attention, beside FlashMLA's sparse forward if that is installed."""

import argparse
import ctypes
import importlib.util
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import binding
import topk_passes
import torch
from compare import reason
from timing import Timer
from topk_problem import Problem, Tensors
from topk_rows import SETS, Row
from topk_table import BACKWARD, FLASH_MLA, FORWARD, WEIGHTS, Result, markdown

PASSES_OF_SET = {"weights": (FORWARD, WEIGHTS), "decode": (FORWARD,)}
USUAL_PASSES = (FORWARD, FLASH_MLA, BACKWARD)


def check(problem: Problem, ours: topk_passes.Pass, saved: Tensors) -> None:
    problem.check(ours.run_afresh(0xFF), saved)
    first = {name: result.clone() for name, result in ours.results.items()}
    for name, result in ours.run_afresh(0x5A).items():
        if not torch.equal(first[name].view(torch.int16), result.view(torch.int16)):
            raise ArithmeticError(f"two runs differ in the bits of {name}")


@contextmanager
def noting_failure(result: Result, name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        result.failures[name] = reason(error)


def measure(
    row: Row, names: list[str], library: ctypes.CDLL, timer: Timer, options: argparse.Namespace
) -> Result:
    """Whatever a pass raises costs only its own cells."""
    result = Result(row)
    with noting_failure(result, FORWARD):
        problem = Problem(row, binding.device_of(options.backend))
        result.visible_slots = int(problem.lengths.sum())
        forward = topk_passes.forward(library, options.backend, problem)
        forward.call()
        saved = forward.results

        def time_ours(name: str) -> float:
            ours = forward
            if name == WEIGHTS:
                ours = topk_passes.forward(library, options.backend, problem, weights=True)
            elif name == BACKWARD:
                ours = topk_passes.backward(library, options.backend, problem, saved)
                result.workspace_bytes = len(ours.call.workspace)
            if options.no_check:
                ours.call()  # a first call may load kernels
            else:
                check(problem, ours, saved)
            # A long backward has more launches than a stream's queue holds.
            return timer.microseconds(ours.call, may_wait=name == BACKWARD)

        def time_peer(_: str) -> float:
            run = partial(topk_passes.flash_mla_forward, problem)
            results = run()
            if not options.no_check:
                problem.check(results, saved)
            return timer.microseconds(run)

        if FORWARD not in names and not options.no_check:
            problem.check(saved, saved)  # the truth of dK rests on it
        for name in names:
            with noting_failure(result, name):
                result.microseconds[name] = (time_peer if name == FLASH_MLA else time_ours)(name)
    return result


def passes_of(set_name: str, options: argparse.Namespace) -> list[str]:
    names = list(PASSES_OF_SET.get(set_name, USUAL_PASSES))
    if options.forward != options.backward:
        names = [name for name in names if (name == BACKWARD) == options.backward]
    if options.alone or not importlib.util.find_spec(topk_passes.FLASH_MLA_MODULE):
        names = [name for name in names if name != FLASH_MLA]
    return names


def chosen_rows(options: argparse.Namespace) -> dict[str, list[Row]]:
    sets = [name for name in options.set if passes_of(name, options)]
    rows = {name: [row for row in SETS[name] if options.only.search(str(row))] for name in sets}
    return {name: own for name, own in rows.items() if own}


def run_sets(library: ctypes.CDLL, timer: Timer, options: argparse.Namespace) -> bool:
    """Print a table for each set, and return whether isograd failed on a row."""
    failed = False
    for set_name, rows in chosen_rows(options).items():
        names, results = passes_of(set_name, options), []
        for row in rows:
            # A run that hangs or is stopped has then named its row, and given those before it.
            print(f"{set_name} {row}: ", end="", file=sys.stderr, flush=True)
            results.append(measure(row, names, library, timer, options))
            print(results[-1], file=sys.stderr)
            failed |= any(name != FLASH_MLA for name in results[-1].failures)
        print("\n" + markdown(set_name, names, results), flush=True)
    return failed


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--set", nargs="+", choices=SETS, default=list(SETS), help="the tables to make (all)")
    add("--only", default="", metavar="PATTERN", help="the rows that match, as in 'GLM.*s=8192'")
    for direction in (FORWARD, BACKWARD):
        add(f"--{direction}", action="store_true", help=f"time the {direction} alone")
    add("--alone", action="store_true", help="time isograd without FlashMLA")
    add("--backend", choices=("cuda", "portable"), default="cuda", help="(cuda)")
    add("--no-check", action="store_true", help="time without checking the results")
    add("--library", type=Path, default=binding.BUILD / "libisograd.so", metavar="FILE")
    options = parser.parse_args(arguments)
    try:
        options.only = re.compile(options.only)
    except re.error as error:
        parser.error(f"--only takes a regular expression: {error}")
    if not chosen_rows(options):
        parser.error("these flags leave no row")
    return options


def main() -> int:
    options = parse(sys.argv[1:])
    library = binding.load_for_gpu("topk", options.library)
    ending = ", results NOT CHECKED." if options.no_check else "."
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, median of 11{ending}")
    return int(run_sets(library, Timer(repeats=11, rest_ms=20), options))


if __name__ == "__main__":
    sys.exit(main())
