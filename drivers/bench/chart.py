"""Results as a chart. Needs Matplotlib."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure
from peers import ISOGRAD
from plan import Row
from table import Result

COLOURS = ("#d1495b", "#30638e", "#9aa5b1", "#52606d", "#edae49", "#00798c")
ROW_INCHES = 0.42


def _label(row: Row) -> str:
    heads = row.h if row.h == row.hk else f"{row.h}/{row.hk}"
    words = [f"B {row.b}", f"S {row.s}", f"H {heads}", f"D {row.d}"]
    return ", ".join(words + ["causal"] * row.causal + [row.kind] * (row.kind != "bf16"))


def draw(path: Path, rows: list[Row], results: list[Result], title: str) -> None:
    """Draw a panel for each pass, with a bar for each row and implementation but FA2."""
    shown = [r for r in results if r.row in rows and r.tflops and not r.peer.startswith("FA2")]
    peers = list(dict.fromkeys(r.peer for r in shown))
    directions = list(dict.fromkeys(r.direction for r in shown))
    figure = Figure(figsize=(11, 1.5 + ROW_INCHES * len(rows)), layout="constrained")
    panels = figure.subplots(1, len(directions), sharex=True, sharey=True, squeeze=False)[0]
    for panel, direction in zip(panels, directions, strict=True):
        own = [r for r in shown if r.direction == direction]
        present = [peer for peer in peers if any(r.peer == peer for r in own)]
        height = 0.8 / len(present)
        for place, peer in enumerate(present):
            bars = [r for r in own if r.peer == peer]
            ordered = direction == "forward" or "determ." in peer
            kind = "" if ordered else ", determ." if peer == ISOGRAD else ", unordered"
            panel.barh(
                [rows.index(r.row) - 0.4 + height * (place + 0.5) for r in bars],
                [r.tflops for r in bars],
                height,
                color=COLOURS[peers.index(peer) % len(COLOURS)],
                label=peer + kind,
            )
        panel.set(title=direction.capitalize(), xlabel="TFLOP/s", axisbelow=True)
        panel.grid(axis="x", color="#e4e7eb")
        panel.legend(loc="lower right")
    panels[0].set_yticks(range(len(rows)), [_label(row) for row in rows])
    panels[0].set_ylim(len(rows) - 0.5, -0.5)
    _save(figure, path, title)


def draw_ratios(path: Path, ratios: dict[str, dict[str, float]], title: str) -> None:
    """Draw isograd's speed over the best peer's, which is given by row and then by pass."""
    figure = Figure(figsize=(11, 1.5 + ROW_INCHES * len(ratios)), layout="constrained")
    panel = figure.subplots()
    passes = list(dict.fromkeys(name for row in ratios.values() for name in row))
    height = 0.8 / len(passes)
    for place, name in enumerate(passes):
        bars = {at: row[name] for at, row in enumerate(ratios.values()) if name in row}
        drawn = panel.barh(
            [at - 0.4 + height * (place + 0.5) for at in bars],
            [ratio - 1 for ratio in bars.values()],
            height,
            left=1,
            color=COLOURS[place],
            label=name,
        )
        panel.bar_label(drawn, [f"{ratio:.2f}" for ratio in bars.values()], padding=2, fontsize=8)
    panel.axvline(1, color=COLOURS[3])
    panel.set_xscale("log", base=2)
    panel.xaxis.set_major_formatter("{x:g}")
    panel.use_sticky_edges = False
    panel.set(xlabel="isograd's speed over the best peer's", ylim=(len(ratios) - 0.5, -0.5))
    panel.set_yticks(range(len(ratios)), list(ratios))
    panel.legend(loc="lower right")
    _save(figure, path, title)


def _save(figure: Figure, path: Path, title: str) -> None:
    figure.suptitle(title)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": ISOGRAD}):
        figure.savefig(path)
