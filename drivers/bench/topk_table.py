"""The results of the top-k benchmark, and their tables in Markdown."""

from dataclasses import dataclass, field
from statistics import geometric_mean

from table import grid
from topk_problem import DTYPE
from topk_rows import Row

FORWARD, BACKWARD, WEIGHTS, FLASH_MLA = "forward", "backward", "with key_weights", "FlashMLA"
TITLES = {
    "random": "Top-k attention on distinct random ids",
    "indexer": "Top-k attention on ids as an indexer picks them",
    "repeated": "Top-k attention with key 0 in a quarter of every query's slots",
    "weights": "The forward with key_weights",
    "decode": "Top-k decoding from a paged cache",
}


@dataclass
class Result:
    """One row's times and failures, by pass."""

    row: Row
    visible_slots: int = 0
    workspace_bytes: int | None = None
    microseconds: dict[str, float] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        times = [f"{name} {time:.0f} us" for name, time in self.microseconds.items()]
        return ", ".join(times + [f"{name} FAILED: {why}" for name, why in self.failures.items()])

    def per_microsecond(self, name: str, per_slot: float) -> float | None:
        time = self.microseconds.get(name)
        return self.visible_slots * per_slot / time if time else None

    def tflops(self, name: str) -> float | None:
        return self.per_microsecond(name, self.row.flops_per_slot(backward=name == BACKWARD) / 1e6)

    def over_forward(self, name: str) -> float | None:
        """Return a pass's time over that of isograd's plain forward."""
        time, forward = self.microseconds.get(name), self.microseconds.get(FORWARD)
        return time / forward if time and forward else None


def _cell(number: float | None, form: str = "{:.0f}") -> str:
    return "-" if number is None else form.format(number)


def _cells(result: Result, names: list[str]) -> dict[str, str]:
    row = result.row
    cells = {"model": row.model, "H": f"{row.h}", "D": f"{row.d}", "slots": f"{row.slots}"}
    cells["S"] = f"{row.s}"
    if row.q:
        cells |= {"B": f"{row.b}", "queries": f"{row.q}"}
    if row.q or WEIGHTS in names:
        cells |= {f"{n}, us": _cell(result.microseconds.get(n), "{:.1f}") for n in names}
    else:
        cells |= {f"{name}, TFLOP/s": _cell(result.tflops(name)) for name in names}
    if row.q:
        cells["TFLOP/s"] = _cell(result.tflops(FORWARD))
        cells["GB/s of keys"] = _cell(result.per_microsecond(FORWARD, row.d * DTYPE.itemsize / 1e3))
    if WEIGHTS in names:
        ratio = result.over_forward(WEIGHTS)
        cells["extra time"] = _cell(ratio and ratio - 1, "{:.0%}")
    if BACKWARD in names:
        size = result.workspace_bytes
        cells["its workspace, MiB"] = _cell(size and size / 2**20)
    if FLASH_MLA in names:
        cells["forward over FlashMLA"] = _cell(result.over_forward(FLASH_MLA), "{:.2f}x")
    return cells


def markdown(set_name: str, names: list[str], results: list[Result]) -> str:
    """Return a set's table of these passes, the mean ratio over FlashMLA, and the failures."""
    rows = [_cells(result, names) for result in results]
    parts = [f"{TITLES[set_name]}.", grid(list(rows[0]), [list(row.values()) for row in rows])]
    notes = [f"- {r.row}, {name}: {why}" for r in results for name, why in r.failures.items()]
    if ratios := [ratio for result in results if (ratio := result.over_forward(FLASH_MLA))]:
        notes.append(
            f"- forward over FlashMLA: geomean {geometric_mean(ratios):.3f}x, "
            f"worst {min(ratios):.3f}x, on {len(ratios)} of {len(results)} rows"
        )
    return "\n\n".join(parts + ["\n".join(notes)] * bool(notes))
