"""The rows and comparisons to run, as `isograd-bench --plan` gives them."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

DIRECTIONS = ("forward", "backward")
OPTIONS = ("window", "packed", "sinks", "alibi", "bias", "softcap", "dropout", "pattern", "padding")
STORAGE = ("dv", "v", "page", "chunk")
PLAIN_TO_PEERS = ("q", "data", "spelling")
WIDEST_FLASH_DIM = 256


@dataclass(frozen=True)
class Row:
    """A row by its keys, with its sequences' lengths and its work."""

    lengths: tuple[int, ...]
    forward_flops: float
    b: int
    s: int
    h: int
    hk: int
    d: int
    mask: str
    dtype: str
    backend: str = "cuda"
    window: int = 0
    packed: bool = False
    sinks: bool = False
    alibi: bool = False
    bias: bool = False
    softcap: float = 0
    dropout: float = 0
    dv: int = 0
    q: int = 0
    v: str = ""
    page: int = 0
    chunk: int = 0
    data: str = ""
    pattern: str = ""
    spelling: str = ""
    # The library's function that makes the pattern's ranges, and its two inputs.
    maker: str = ""
    offsets: tuple[int, ...] = ()
    values: tuple[int, ...] = ()
    cross: bool = False  # Its `q` queries are trained, and not decoded.
    padding: bool = False  # A bias hides a quarter of the keys in every other sequence.

    @classmethod
    def parse(cls, entry: dict[str, Any]) -> "Row":
        kinds = cls.__annotations__  # an option that is off is left out, so bool("yes") will do
        pairs = [pair.split("=") for pair in entry["text"].split(",")]
        if unknown := [key for key, _ in pairs if key not in kinds]:
            sys.exit(f"compare.py: no peer takes {unknown[0]}; './run bench' times that row")
        values = {key: kinds[key](value) for key, value in pairs}
        if "maker" in entry:
            values |= {name: kinds[name](entry[name]) for name in ("maker", "offsets", "values")}
        return cls(tuple(entry["lengths"]), entry["forward_flops"], **values)

    @property
    def causal(self) -> bool:
        return self.mask == "causal"

    @property
    def decodes(self) -> bool:
        return bool(self.q) and not self.cross

    @property
    def query_lengths(self) -> tuple[int, ...]:
        first, *rest = (self.q or length for length in self.lengths)
        return (self.chunk or first, *rest)

    @property
    def needs(self) -> set[str]:
        """What an implementation must offer beyond plain attention in 16 bits."""
        extras = {"f32": self.dtype == "f32", "wide": self.d > WIDEST_FLASH_DIM}
        used = {name: getattr(self, name) for name in OPTIONS + STORAGE} | extras
        return {name for name, value in used.items() if value}

    @property
    def kind(self) -> str:
        """The dtype and the options, in words."""
        words = [self.dtype] if self.backend == "cuda" else [self.dtype, self.backend]
        for name in OPTIONS + PLAIN_TO_PEERS + STORAGE:
            if value := getattr(self, name):
                shown = f"{value:g}" if isinstance(value, float) else value
                words.append(name if value is True else f"{name} {shown}")
        return ", ".join(words)

    def flops(self, direction: str) -> float:
        return self.forward_flops * (1 if direction == "forward" else 2.5)

    def __str__(self) -> str:
        return f"B {self.b}, S {self.s}, H {self.h}/{self.hk}, D {self.d}, {self.mask}, {self.kind}"


@dataclass(frozen=True)
class Target:
    """A row, and what its speed is set against: isograd's on the base row, or else the peers'."""

    name: str
    row: Row
    base: Row | None
    peers: dict[str, list[str]]
    by_time: bool
    title: str = ""  # of the line that sums up the targets which share it


class Plan:
    """Asks isograd-bench, which holds the one table of rows and targets."""

    def __init__(self, build: Path, flags: list[str]) -> None:
        command = [str(build.resolve() / "isograd-bench"), "--plan", *flags]
        listing = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
        if listing.returncode:
            sys.exit(listing.returncode)
        plan = json.loads(listing.stdout)
        self.directions = DIRECTIONS if plan["backward"] else DIRECTIONS[:1]
        rows = [Row.parse(entry) for entry in plan["rows"]]
        self.rows = list(dict.fromkeys(rows))
        asked_for = (Row.parse(entry) for entry in plan["rows"] if not entry["for_target"])
        self.tabled = list(dict.fromkeys(asked_for))
        self.targets = [
            Target(
                entry["name"],
                rows[entry["row"]],
                rows[entry["base"]] if entry["base"] >= 0 else None,
                {name: entry[name]["peers"].split(",") for name in DIRECTIONS},
                entry["by_time"],
                entry["title"],
            )
            for entry in plan["targets"]
        ]

    def rivals(self, row: Row, direction: str) -> set[str]:
        """Return the peers that targets hold a pass of this row to."""
        return {name for t in self.targets if t.row == row for name in t.peers[direction]}
