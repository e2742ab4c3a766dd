"""Stands in for FlashAttention-3 where it is not installed, with the figures of recorded.csv."""

import csv
from pathlib import Path
from statistics import geometric_mean

from plan import Row
from table import Result

YARDSTICK = "cuDNN"
STAND_INS = {"FA3": "FA3 scaled", "FA3 determ.": "FA3 determ. scaled"}
KEYS = ("b", "s", "h", "hk", "d", "mask")


def _record(row: Row) -> dict[str, str] | None:
    if row.kind != "bf16":
        return None
    lines = Path(__file__).with_suffix(".csv").read_text().splitlines()
    records = csv.DictReader(line for line in lines if not line.startswith("#"))
    return next((r for r in records if all(r[key] == str(getattr(row, key)) for key in KEYS)), None)


def scaled(results: list[Result], direction: str) -> tuple[list[Result], str]:
    """Return the recorded results, scaled by how cuDNN ran on the same rows, and a note."""
    known = [
        (r.row, r.tflops, record)
        for r in results
        if r.peer == YARDSTICK and r.direction == direction and r.tflops
        if (record := _record(r.row))
    ]
    if not known:
        return [], ""
    factor = geometric_mean(
        rate / float(record[f"{direction} {YARDSTICK}"]) for _, rate, record in known
    )
    stand_ins = [
        Result(row, name, direction, tflops=factor * float(rate))
        for row, _, record in known
        for peer, name in STAND_INS.items()
        if (rate := record.get(f"{direction} {peer}"))
    ]
    note = (
        f"- FA3 was not run. Its figures are recorded ones times {factor:.3f}, "
        f"which is {YARDSTICK}'s speed here over its speed in that record."
    )
    return stand_ins, note
