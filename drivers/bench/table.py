"""Results as Markdown."""

from dataclasses import dataclass
from statistics import geometric_mean

from peers import ISOGRAD
from plan import DIRECTIONS, Row

Rates = dict[Row, float]
Peers = dict[str, bool]  # by name, whether each is deterministic
SHAPE_HEAD = ["B", "S", "H/Hkv", "D", "mask", "dtype"]


@dataclass
class Result:
    """One pass of one implementation on one row. It has a rate or a failure."""

    row: Row
    peer: str
    direction: str
    tflops: float | None = None
    microseconds: float | None = None
    same_bits: bool | None = None
    failure: str | None = None
    refused: bool = False


def _best(columns: list[Rates]) -> Rates:
    rows = {row for rates in columns for row in rates}
    return {row: max(rates.get(row, 0) for rates in columns) for row in rows}


def _columns(peers: Peers, results: list[Result], direction: str) -> dict[str, Rates]:
    """Return a column for each implementation that was tried, and for the best of each kind."""
    results = [result for result in results if result.direction == direction]
    columns = {
        peer: {r.row: r.tflops for r in results if r.peer == peer and r.tflops}
        for peer in peers
        if any(result.peer == peer for result in results)
    }
    groups: dict[str, list[Rates]] = {}
    for peer, rates in columns.items():
        if peer != ISOGRAD:
            kind = "determ." if peers[peer] else "unordered"
            title = "best peer" if direction == "forward" else f"best {kind}"
            groups.setdefault(title, []).append(rates)
    return columns | {title: _best(group) for title, group in groups.items() if len(group) > 1}


def _cell(rates: Rates, ours: Rates, rows: list[Row]) -> str:
    """Give a geometric mean over `rows` with our ratio to it, and say if either lacks some."""
    own = [row for row in rows if row in rates]
    if not own:
        return "-"
    text = f"{geometric_mean(rates[row] for row in own):.0f}"
    if len(own) < len(rows):
        text += f" on {len(own)} rows"
    both = [row for row in own if row in ours]
    if rates is ours or not both:
        return text
    ratio = geometric_mean(ours[row] / rates[row] for row in both)
    return f"{text} ({ratio:.2f}x{'' if both == own else f' on {len(both)} rows'})"


def grid(head: list[str], lines: list[list[str]]) -> str:
    """Return a Markdown table."""
    first, *rest = (f"| {' | '.join(cells)} |" for cells in (head, *lines))
    return "\n".join([first, "|-" * len(head) + "|", *rest])


def shape_cells(row: Row) -> list[str]:
    """Return the cells under SHAPE_HEAD."""
    return [str(row.b), str(row.s), f"{row.h}/{row.hk}", str(row.d), row.mask, row.kind]


def failures(results: list[Result]) -> list[str]:
    """Return a line for each pass that has no figure."""
    return [
        f"- {r.peer} {'refused' if r.refused else 'failed'} the {r.direction} of {r.row}: "
        f"{r.failure}"
        for r in results
        if r.failure
    ]


def markdown(rows: list[Row], peers: Peers, results: list[Result], direction: str) -> str:
    """Return one pass's table, followed by its failures."""
    results = [r for r in results if r.direction == direction and r.row in rows]
    columns = _columns(peers, results, direction)
    ours = columns.get(ISOGRAD, {})
    lines = [
        shape_cells(row) + [_cell(rates, ours, [row]) for rates in columns.values()] for row in rows
    ]
    lines.append(["geomean", *[""] * 5, *(_cell(rates, ours, rows) for rates in columns.values())])
    changed = [result.peer for result in results if result.same_bits is False]
    notes = [
        f"- {peer} changed bits between two runs on {changed.count(peer)} of {len(rows)} rows."
        for peer in dict.fromkeys(changed)
    ]
    title = f"{direction.capitalize()}, TFLOP/s. In brackets, isograd's speed over that column's."
    table = grid([*SHAPE_HEAD, *columns], lines)
    return "\n".join([title, "", table, "", *notes, *failures(results)]).rstrip()


def summary(rows: list[Row], peers: Peers, results: list[Result]) -> str:
    """Compare both passes together with the peer that is fastest at both, if unordered."""
    times: dict[tuple[Row, str], list[float]] = {}
    for r in results:
        if r.tflops and (r.peer == ISOGRAD or not peers[r.peer]):
            times.setdefault((r.row, r.peer), []).append(r.row.flops(r.direction) / r.tflops)
    sums = {key: sum(own) for key, own in times.items() if len(own) == len(DIRECTIONS)}
    ratios = {
        row: min(rivals) / sums[row, ISOGRAD]
        for row in rows
        if (row, ISOGRAD) in sums
        if (rivals := [sums[row, p] for p in peers if p != ISOGRAD and (row, p) in sums])
    }
    if not ratios:
        return ""
    worst = min(ratios, key=lambda row: ratios[row])
    return (
        f"Forward plus backward, over each row's fastest unordered peer: "
        f"{geometric_mean(ratios.values()):.2f}x, and at worst {ratios[worst]:.2f}x ({worst})."
    )
