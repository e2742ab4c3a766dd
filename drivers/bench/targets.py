"""Each speed target's measured ratio, as Markdown."""

from dataclasses import dataclass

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
    each = {name: _match(target, peers, times, (name,)) for name in DIRECTIONS}
    judged = {"forward": _match(target, peers, times, DIRECTIONS)} if target.summed else each
    matches = {name: match for name, match in judged.items() if match}
    if any(match.ratio < target.least[name] for name, match in matches.items()):
        verdict = "**no**"
    elif len(matches) < len(judged):
        verdict = "refused" if refused else "not measured"
    else:
        verdict = "yes"
    goal = " and ".join(dict.fromkeys(f"{least:.3g}x" for least in target.least.values()))
    if target.summed:
        goal += " summed"
        verdict += "".join(f", {match.ratio:.3f}x" for match in matches.values())
    return [
        target.name,
        *shape_cells(target.row),
        ", ".join(dict.fromkeys(match.rival for match in matches.values())) or "-",
        *(f"{match.ours:.0f} ({match.ratio:.3f}x)" if match else "-" for match in each.values()),
        goal,
        verdict,
    ]


def markdown(targets: list[Target], peers: dict[str, Peer], results: list[Result]) -> str:
    """Return the table of targets."""
    times = {(r.peer, r.row, r.direction): r.microseconds for r in results if r.microseconds}
    refused = {result.row for result in results if result.refused and result.peer == ISOGRAD}
    head = ["target", *SHAPE_HEAD, "against", *DIRECTIONS, "goal", "met"]
    lines = [_cells(target, peers, times, refused=target.row in refused) for target in targets]
    title = "Targets, microseconds. In brackets, isograd's speed over what it is held against."
    return f"{title}\n\n{grid(head, lines)}"
