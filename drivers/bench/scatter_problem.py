"""The rows of the scatter benchmark: their inputs, floors and checks."""

import ctypes
import math
from collections.abc import Callable
from dataclasses import dataclass

import binding
import judge
import torch

DTYPES = {"bf16": torch.bfloat16, "f32": torch.float32}
SPREADS = ("uniform", "zipf", "one")
FLOOR_BYTES_A_MICROSECOND = 3e6


@dataclass(frozen=True)
class Row:
    """`ids` rows of values, and a table of `rows` rows."""

    kind: str  # "row" or "element", for a scatter-add with an id for each; or "gather"
    ids: int
    rows: int
    width: int
    dtype: str
    spread: str

    def cells(self) -> list[str]:
        return [str(self.ids), str(self.rows), str(self.width), self.dtype, self.spread]


def _rows(kind: str, shapes: list[tuple[int, int, int]]) -> list[Row]:
    return [
        Row(kind, *shape, dtype, spread)
        for shape in shapes
        for dtype in DTYPES
        for spread in SPREADS
    ]


FEW_OR_NARROW = (
    (64, 50257, 768),
    (1024, 50257, 768),
    (4096, 50257, 768),
    (8192, 1000, 1),
    (8192, 10**7, 64),
    (65536, 10**7, 16),
    (1048576, 100000, 1),
    (6291456, 10**6, 3),
)
SETS = {
    "row": _rows("row", [(16384, 50257, 768), (131072, 128256, 4096), (1048576, 100000, 128)]),
    "small": _rows("row", [(64, 50257, 768), (1024, 50257, 768), (4096, 50257, 768)]),
    "narrow": [Row("row", *shape, "f32", "uniform") for shape in FEW_OR_NARROW],
    "element": _rows("element", [(16384, 10000, 128)]),
    "gather": _rows("gather", [(131072, 128256, 4096)]),
}


def draw_ids(count: int, rows: int, spread: str, device: str) -> torch.Tensor:
    if spread == "uniform":
        return torch.randint(rows, (count,), device=device)
    if spread == "zipf":
        weights = 1 / torch.arange(1, rows + 1, device=device)
        return torch.multinomial(weights, count, replacement=True)
    if spread == "once":
        return torch.randperm(rows, device=device)[:count]
    return torch.full((count,), rows // 2, device=device)


class Problem:
    """One row's tensors, which every implementation shares."""

    def __init__(self, row: Row, device: str = "cuda") -> None:
        torch.manual_seed(0)
        self.row = row
        shape = (row.ids, row.width) if row.kind == "element" else (row.ids,)
        self.ids = draw_ids(math.prod(shape), row.rows, row.spread, device).view(shape)
        self.expanded_ids = self.ids.view(row.ids, -1).expand(row.ids, row.width)
        self.values = torch.randn(row.ids, row.width, dtype=DTYPES[row.dtype], device=device)
        self.table = torch.randn(row.rows, row.width, dtype=DTYPES[row.dtype], device=device)

    def floor_microseconds(self) -> float:
        """Ids and values move once, and what they touch of the table is read, and written, once."""
        row = self.row
        if row.kind == "element":
            columns = torch.arange(row.width, device=self.ids.device)
            touched = len(torch.unique(self.ids * row.width + columns))
        else:
            touched = len(torch.unique(self.ids)) * row.width
        trips = 1 if row.kind == "gather" else 2
        moved = self.ids.nbytes + self.values.nbytes + trips * touched * self.table.itemsize
        return float(moved) / FLOOR_BYTES_A_MICROSECOND

    def isograd(self, library: ctypes.CDLL) -> Callable[[], object]:
        views = map(binding.view, (self.table, self.ids, self.values))
        name = "ig_gather" if self.row.kind == "gather" else "ig_scatter_add"
        return binding.Call(library, name, self.table.device.type, binding.Rows(0, *views))

    def check(self, call: Callable[[], object]) -> None:
        """Hold every element to PyTorch in f64, and a second run to the same bits."""
        before = self.table.clone()
        call()
        if self.row.kind == "gather":
            if not torch.equal(self.values, before[self.ids]):
                raise ArithmeticError("the values are not the table's rows")
            return
        first = self.table.clone()
        self.table.copy_(before)
        call()
        if not torch.equal(first.view(torch.int16), self.table.view(torch.int16)):
            raise ArithmeticError("two runs differ in bits")
        exact = before.double().scatter_add_(0, self.expanded_ids, self.values.double())
        terms = before.float().abs_().scatter_add_(0, self.expanded_ids, self.values.float().abs())
        judge.require_rounded_once("the table", first, exact, terms)
