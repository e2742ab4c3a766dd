"""The benchmark of models' shapes and drawn ones, on rows small enough for the CPU."""

from collections import Counter
from itertools import islice
from types import SimpleNamespace

import peers
import pytest
import shape_rows
import shapes
from problem import Problem
from shape_rows import drawn_rows, make_row
from table import Result

SMALL = {
    "more queries": make_row(2, 70, 9, 4, 2, 32),
    "more keys": make_row(2, 9, 70, 4, 2, 32),
    "padding": make_row(2, 40, 40, 2, 2, 32, padding=True),
    "causal": make_row(2, 40, 40, 2, 2, 32, mask="causal"),
}


@pytest.mark.parametrize("name", SMALL)
def test_isograd_and_a_peer_pass_the_checks(library, device, monkeypatch, name):
    monkeypatch.setattr("torch.utils.deterministic.fill_uninitialized_memory", True)
    every, row = peers.all_peers(library), SMALL[name]
    problem = Problem(type(row)(**vars(row) | {"backend": device}), library, device)
    chosen = [every[peers.ISOGRAD], every["fa2" if device == "cpu" else "cudnn"]]
    timer = SimpleNamespace(microseconds=lambda _: 5.0)
    race = shapes.run_race(name, problem, chosen, timer, checked=True)
    assert [result.failure for result in race.results] == [None] * 4
    assert race.ratio("both") == 1


def test_padding_hides_a_quarter_of_every_other_sequence(library):
    hidden = Problem(SMALL["padding"], library, "cpu").padding.isinf()
    assert hidden.shape == (2, 1, 1, 40) and hidden.sum(3).flatten().tolist() == [0, 10]


def test_the_draws_follow_their_seed_and_their_rules():
    rows = list(islice(drawn_rows(1), 2000))
    assert rows[:50] == list(islice(drawn_rows(1), 50)) != list(islice(drawn_rows(2), 50))
    assert {row.d for row in rows} == set(shape_rows.DIMS)
    assert {row.h // row.hk for row in rows} == set(shape_rows.GQA_RATIOS)
    assert all(16 <= n <= 32768 for row in rows for n in (row.s, row.q or row.s))
    assert all(shape_rows.least_microseconds(row) <= shape_rows.MOST_US for row in rows)
    queries, keys = (
        [row.b * (row.q or row.s) * row.h * row.d for row in rows],
        [row.b * row.s * row.hk * row.d for row in rows],
    )
    assert 2**29 < max(queries) <= 2**30 and 2**29 < max(keys) <= 2**30
    kinds = Counter((row.cross, row.causal) for row in rows)
    shares = {kind: count / len(rows) for kind, count in kinds.items()}
    expected = {(True, False): 0.25, (False, True): 0.375, (False, False): 0.375}
    assert shares == pytest.approx(expected, abs=0.04)


def race_of(name, **times):
    row = SMALL["causal"]
    results = [
        Result(row, peer, direction, microseconds=time, failure=None if time else "wrong")
        for peer, pair in times.items()
        for direction, time in zip(("forward", "backward"), pair, strict=True)
    ]
    return shapes.Race(name, row, results)


def test_both_passes_are_held_to_one_peer_and_the_worst_rows_come_first():
    races = [
        race_of("fast", isograd=(10, 40), a=(10, 90), b=(80, 40), c=(1, None)),
        race_of("slow", isograd=(20, 80), a=(10, 40)),
        race_of("broken", isograd=(20, None), a=(10, 40)),
    ]
    assert [races[0].ratio(passes) for passes in shapes.PASSES] == [0.1, 1, 2]
    text = shapes.report("Rows", races, 2)
    assert text.index("| broken |") < text.index("| slow |") and "| fast |" not in text
    assert "both: geomean 1.000x, worst 0.500x (slow), on 2 of 3 rows" in text
    assert "isograd failed the backward" in text


def counted_draws(times):
    """The names of the draws that count, given each one's forward times: ours and a peer's."""
    times = iter(times)

    def run(name, _):
        ours, theirs = next(times)
        return race_of(name, isograd=(ours, 1), a=(theirs, 1))

    return (race.name for race in shapes.drawn_races(1, run))


def test_a_draw_counts_by_its_peers_time_or_by_our_failure():
    times = [(1, 1), (1, 200), (1, 10**6), (None, 1), (1, None), (None, None), (1, 200)]
    assert list(islice(counted_draws(times), 4)) == ["draw 2", "draw 4", "draw 6", "draw 7"]


def test_only_many_unserved_draws_in_a_row_end_the_draws(capsys):
    unserved = [(1, None)] * (shapes.MOST_UNSERVED - 1)
    times = [*unserved, (1, 200), *unserved, (1, 200), *unserved, (1, None), (1, 200)]
    assert list(counted_draws(times)) == ["draw 10", "draw 20"]
    assert "no peer serves 10 draws in a row" in capsys.readouterr().err


def test_a_fault_that_sticks_ends_the_draws_with_their_report(capsys):
    def make():
        raise RuntimeError("CUDA error: an illegal memory access")

    races = list(shapes.drawn_races(1, lambda name, row: shapes.run_aloud(name, row, make, None)))
    assert len(races) == shapes.MOST_UNSERVED and all(race.has_failed() for race in races)
    for text in (shapes.report("Rows", races, 2), capsys.readouterr().err):
        assert "no inputs: CUDA error: an illegal memory access" in text
