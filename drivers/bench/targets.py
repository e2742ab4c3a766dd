"""What each option costs beside a base row or a peer, as Markdown."""

from dataclasses import dataclass
from statistics import geometric_mean

from peers import ISOGRAD, Peer
from plan import DIRECTIONS, Row, Target
from table import SHAPE_HEAD, Result, grid, shape_cells

Times = dict[tuple[str, Row, str], float]  # by implementation, row and pass


@dataclass(frozen=True)
class Match:
    """Our time on some passes of a row, and the time that it is held to."""

    ours: float
    theirs: float
    rival: str

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours

    def __str__(self) -> str:
        return f"{self.ours:{'.3g' if self.ours < 100 else '.0f'}} ({self.ratio:.3f}x)"


def _times(results: list[Result]) -> Times:
    return {(r.peer, r.row, r.direction): r.microseconds for r in results if r.microseconds}


def _total(times: Times, peer: str, row: Row, directions: tuple[str, ...]) -> float | None:
    keys = [(peer, row, direction) for direction in directions]
    return sum(times[key] for key in keys) if all(key in times for key in keys) else None


def _match(
    target: Target, peers: dict[str, Peer], times: Times, directions: tuple[str, ...]
) -> Match | None:
    row, base = target.row, target.base
    if base:
        work = 1 if target.by_time else row.forward_flops / base.forward_flops
        shape = f"B {base.b}, S {base.s}, H {base.h}/{base.hk}, D {base.d}"
        label = "plain" if str(row).startswith(f"{shape},") else shape
        time = _total(times, ISOGRAD, base, directions)
        rivals = {label: time and time * work}
    else:
        names = [peers[name].name for name in target.peers[directions[0]] if name in peers]
        rivals = {name: _total(times, name, row, directions) for name in names}
    measured = [(time, name) for name, time in rivals.items() if time]
    ours = _total(times, ISOGRAD, row, directions)
    return Match(ours, *min(measured)) if ours and measured else None


def _cells(target: Target, peers: dict[str, Peer], times: Times, *, refused: bool) -> list[str]:
    each = [_match(target, peers, times, (name,)) for name in DIRECTIONS]
    both = _match(target, peers, times, DIRECTIONS)
    missing = "refused" if refused else "-"
    return [
        target.name,
        *shape_cells(target.row),
        ", ".join(dict.fromkeys(match.rival for match in (*each, both) if match)) or "-",
        *(str(match or missing) for match in each),
        f"{both.ratio:.3f}x" if both else "-",
    ]


def markdown(targets: list[Target], peers: dict[str, Peer], results: list[Result]) -> str:
    """Return the table of targets."""
    times = _times(results)
    refused = {result.row for result in results if result.refused and result.peer == ISOGRAD}
    head = ["set", *SHAPE_HEAD, "against", *DIRECTIONS, "both"]
    lines = [_cells(target, peers, times, refused=target.row in refused) for target in targets]
    title = "Options, microseconds. In brackets, isograd's speed over what it is held against."
    return f"{title}\n\n{grid(head, lines)}"


def means(targets: list[Target], peers: dict[str, Peer], results: list[Result]) -> list[str]:
    """Return a line with the mean and the worst ratio for each title: by pass, and for both."""
    times = _times(results)
    lines = []
    for title in dict.fromkeys(target.title for target in targets if target.title):
        own = [target for target in targets if target.title == title]
        for direction, passes in ({d: (d,) for d in DIRECTIONS} | {"both": DIRECTIONS}).items():
            matches = (_match(target, peers, times, passes) for target in own)
            if ratios := [match.ratio for match in matches if match]:
                lines.append(
                    f"- {title}, {direction}: geomean {geometric_mean(ratios):.3f}x, "
                    f"worst {min(ratios):.3f}x, on {len(ratios)} of {len(own)} rows"
                )
    return lines
