"""Times whole PyTorch steps on the isograd package, beside scaled_dot_product_attention."""

import argparse
import re
import statistics
import sys
import time
from contextlib import AbstractContextManager, nullcontext

import isograd
import torch
import transformers
from step_rows import ROWS, Row, Step

SIDES = ("isograd", "sdpa")
REPEATS = 10
# Of sdpa's result. The two round differently, and draw other dropout masks.
TOLERANCE = 0.05


def _seconds(step: Step, calls: int) -> float:
    device = torch.cuda if torch.cuda.is_available() else torch.cpu
    device.synchronize()
    before = time.perf_counter()
    for _ in range(calls):
        step()
    device.synchronize()
    return (time.perf_counter() - before) / calls


def _results(step: Step) -> list[torch.Tensor]:
    torch.manual_seed(1)
    return [tensor.detach() for tensor in step()]


def _repeats(step: Step) -> bool:
    first = _results(step)
    return all(all(map(torch.equal, _results(step), first)) for _ in range(REPEATS - 1))


def measure(row: Row, device: str, tiny: bool, seconds: float) -> tuple[str, bool]:
    """Return a line of the table, and whether isograd's results are right and repeat."""
    torch.compiler.reset()
    steps = dict(zip(SIDES, row.make(device, tiny), strict=True))

    def routed(side: str, compiles: bool = False) -> AbstractContextManager[object]:
        """A compiled graph keeps the ops that it was compiled with."""
        is_needed = side == "isograd" and row.is_model and (compiles or not row.is_compiled)
        return isograd.route(devices=[device]) if is_needed else nullcontext()

    firsts, repeats = {}, {}
    for side, step in steps.items():
        with routed(side, compiles=True):
            firsts[side] = _results(step)[0].float()
            repeats[side] = _repeats(step)
    error = (firsts["isograd"] - firsts["sdpa"]).norm() / firsts["sdpa"].norm()

    # The sides take short turns, so that both meet the same clocks and the same busy host.
    calls = max(1, round(seconds / 100 / _seconds(steps["sdpa"], 1)))
    times: dict[str, list[float]] = {side: [] for side in SIDES}
    end = time.perf_counter() + seconds
    while time.perf_counter() < end or len(times["sdpa"]) < 5:
        for side, step in steps.items():
            with routed(side):
                times[side].append(_seconds(step, calls))
    ours, theirs = (statistics.median(times[side]) * 1000 for side in SIDES)
    is_right = bool(error <= TOLERANCE)
    cells = [
        row.name,
        f"{ours:.3g}",
        f"{theirs:.3g}",
        f"{theirs / ours:.2f}" if is_right else "wrong",
    ]
    cells.append(" / ".join("yes" if repeats[side] else "no" for side in SIDES))
    return f"| {' | '.join(cells)} |", is_right and repeats["isograd"]


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", metavar="PATTERN", help="rows whose names match")
    parser.add_argument("--seconds", type=float, default=5, help="of timing for each row")
    parser.add_argument("--tiny", action="store_true", help="tiny models, on the CPU without a GPU")
    options = parser.parse_args(arguments)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cpu" and not options.tiny:
        parser.error("PyTorch finds no GPU")
    try:
        rows = [row for row in ROWS if re.search(options.only, row.name)]
    except re.error as error:
        parser.error(f"--only is no regular expression: {error}")
    if not rows:
        parser.error(f"no row matches; the rows are: {'; '.join(row.name for row in ROWS)}")

    isograd.register_transformers()
    name = torch.cuda.get_device_name() if device == "cuda" else "The CPU"
    print(f"{name}, PyTorch {torch.__version__}, transformers {transformers.__version__}\n")
    print("| Work | isograd, ms | sdpa, ms | Speed over sdpa | Repeats |\n|-|-|-|-|-|")
    passed = True
    for row in rows:
        line, is_good = measure(row, device, options.tiny, options.seconds)
        print(line, flush=True)
        passed &= is_good
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
