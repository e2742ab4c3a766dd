"""The benchmark's checks and tables, on rows small enough for the CPU."""

import sys
import types

import bags
import compare
import peers
import pytest
import scatter_problem
import targets
import torch
from patterns import Pattern
from plan import DIRECTIONS, Row, Target
from problem import Problem
from table import Result
from torch.nn.attention.flex_attention import create_mask

PLAIN = {"b": 2, "s": 70, "h": 4, "hk": 2, "d": 64, "mask": "causal", "dtype": "bf16"}
TREE = {
    "pattern": "tree",
    "maker": "ig_tree_ranges",
    "offsets": (0, 9, 40, 70),
    "values": (-1, 0, 0),
}
CHANGES = [
    {},
    {"dtype": "f32", "mask": "none"},
    {"dtype": "f16", "window": 20, "sinks": True},
    {"bias": True},
    {"alibi": True, "softcap": 30},
    {"dropout": 0.1},
    {"packed": True, "lengths": (9, 70)},
    {"q": 3, "mask": "none", "dv": 32, "v": "k"},
    {"q": 3, "mask": "none", "v": "transposed", "dropout": 0.1},
    {"page": 16},
    {"page": 16, "q": 1, "chunk": 20},
    TREE | {"mask": "none"},
    TREE | {"spelling": "booleans"},
    {"pattern": "random", "spelling": "bias"},
]


def make_row(**changes):
    return Row(**{"lengths": (70, 70), "forward_flops": 1e6} | PLAIN | changes)


def prepare(library, device, **changes):
    problem = Problem(make_row(backend=device, **changes), library, device)
    return problem, peers.all_peers(library)[peers.ISOGRAD].prepare(problem)


@pytest.fixture(autouse=True)
def pytorch_keeps_its_settings(monkeypatch):
    monkeypatch.setattr("torch.utils.deterministic.fill_uninitialized_memory", True)


@pytest.mark.parametrize("changes", CHANGES, ids=str)
def test_isograd_passes_the_check(library, device, changes):
    problem, passes = prepare(library, device, **changes)
    for direction in DIRECTIONS:
        result = Result(problem.row, peers.ISOGRAD, direction)
        compare.check(problem, passes[direction], result)
        assert result.same_bits


@pytest.mark.parametrize(
    "changes", [{}, {"page": 16}, {"packed": True, "lengths": (9, 70)}], ids=str
)
def test_sink_data_puts_key_0_twenty_above_the_rest(library, device, changes):
    problem, passes = prepare(library, device, data="sink", **changes)
    problem.check(passes["forward"]())
    q = problem._sample(problem.q, (1, 1))
    logits = q @ problem._sample(problem.k, (1, 1), of_keys=True).mT / 8
    lead = logits[..., 0] - logits[..., 1:].mean(-1)
    assert lead.mean().item() == pytest.approx(20, abs=0.5)
    assert logits[..., 1:].std().item() == pytest.approx(1, abs=0.1)


def test_sharp_data_has_q_times_8(library, device):
    problem, passes = prepare(library, device, data="sharp")
    problem.check(passes["forward"]())
    assert problem.q.equal(8 * prepare(library, device)[0].q)


def test_a_random_pattern_shows_each_query_512_of_its_keys(library, device):
    visible = Pattern(make_row(s=600, pattern="random"), library, device).visible
    assert visible.equal(visible.tril())
    assert visible.sum(1).tolist() == [min(i + 1, 512) for i in range(600)]


def test_flex_attention_is_told_the_same_pattern(library, device):
    problem = Problem(make_row(mask="none", **TREE), library, device)
    assert peers.all_peers(library)["flex"].serves(problem.row)
    mask = create_mask(peers._flex_mask(problem), 1, 1, 70, 70, device)
    assert mask[0, 0].equal(problem.pattern.visible)
    assert mask[0, 0, 45].nonzero().flatten().tolist() == [*range(9), *range(40, 46)]


def test_peers_decode_and_skip_pages(library):
    every = peers.all_peers(library)
    for name in ("cudnn", "fa2"):
        assert every[name].serves(make_row(q=1, mask="none"))
        assert every[name].serves(make_row(data="sharp"))
        assert not every[name].serves(make_row(page=16))


@pytest.mark.parametrize(
    ("changes", "splits"), [({"q": 1}, 0), ({"q": 9, "cross": True}, 1), ({}, 1)], ids=str
)
def test_flash_attention_3_chooses_its_splits_only_in_decoding(
    library, monkeypatch, changes, splits
):
    asked = []

    def flash_attn_func(q, k, v, *, causal, deterministic, num_splits=1):
        asked.append(num_splits)
        return q

    module = types.SimpleNamespace(flash_attn_func=flash_attn_func)
    monkeypatch.setitem(sys.modules, peers.FA3_MODULE, module)
    problem = Problem(make_row(mask="none", **changes), library, "cpu")
    peers.all_peers(library)["fa3"].prepare(problem)["forward"]()
    assert set(asked) == {splits}


def test_a_peer_passes_the_check_on_a_decode_row(library, device):
    problem = Problem(make_row(q=4, mask="none"), library, device)
    passes = peers.all_peers(library)["fa2"].prepare(problem)
    results = passes["forward"]() | passes["backward"]()
    assert results["O"].shape == (2, 4, 4, 64)
    problem.check(results)


@pytest.mark.parametrize("name", ["O", "dQ", "dK", "dV", "dBias"])
def test_a_bad_row_and_a_nan_outside_the_sample_fail_the_check(library, device, name):
    problem, passes = prepare(library, device, bias=True)
    result = (passes["forward"]() | passes["backward"]())[name]
    problem.check({name: result})
    wrong = result.clone()
    wrong[(0, 0, 33) if name == "dBias" else (0, 33, 0)] *= 2
    with pytest.raises(ArithmeticError, match=f"{name} of sequence 0 and KV head 0"):
        problem.check({name: wrong})
    result[0, -1, -1] = float("nan")
    with pytest.raises(ArithmeticError, match="not finite"):
        problem.check({name: result})


@pytest.mark.parametrize("spread", scatter_problem.SPREADS)
@pytest.mark.parametrize("dtype", scatter_problem.DTYPES)
@pytest.mark.parametrize("kind", ["row", "element", "gather"])
def test_the_scatter_check_passes_isograd_and_fails_a_wrong_element(
    library, device, kind, dtype, spread
):
    row = scatter_problem.Row(kind, 2000, 500, 16, dtype, spread)
    problem = scatter_problem.Problem(row, device)
    call = problem.isograd(library)
    problem.check(call)
    assert problem.floor_microseconds() > 0

    def wrong():
        call()
        (problem.values if kind == "gather" else problem.table)[-1, -1] += 1

    with pytest.raises(ArithmeticError, match="table"):
        problem.check(wrong)


@pytest.mark.parametrize("dtype", scatter_problem.DTYPES)
@pytest.mark.parametrize("which", bags.PASSES)
def test_the_check_of_bags_passes_isograd_and_fails_a_wrong_element(library, device, which, dtype):
    problem = bags.Problem(bags.Job("small", 300, 2000, 8, 500, 16, "zipf", dtype), device)
    call = problem.isograd(library, which)
    problem.check(which, call)
    assert problem.floor_microseconds(which) > 0

    def wrong():
        call()
        problem.results[which].view(-1)[0] += 1

    with pytest.raises(ArithmeticError, match=which):
        problem.check(which, wrong)


@pytest.mark.parametrize("which", bags.PASSES)
def test_the_peers_of_bags_do_the_same_job(library, device, which):
    problem = bags.Problem(bags.Job("small", 300, 2000, 8, 500, 16, "uniform", "f32"), device)
    problem.isograd(library, which)()
    ours = problem.results[which].flatten()
    for peer in problem.peers(which).values():
        result = peer()
        theirs = (result[0] if isinstance(result, tuple) else result).flatten()
        torch.testing.assert_close(theirs, ours[: len(theirs)], atol=1e-4, rtol=1e-4)


def test_an_option_is_set_against_its_base_row_or_the_fastest_peer(library):
    base, sinks, dropout = make_row(), make_row(sinks=True), make_row(dropout=0.1)
    rivals = dict.fromkeys(DIRECTIONS, ("cudnn", "fa2"))
    trials = [
        Target("sinks", sinks, base, {}, by_time=False),
        Target("dropout", dropout, None, rivals, by_time=False),
    ]
    times = {
        (base, "isograd"): (10, 20),
        (sinks, "isograd"): (20, 20),
        (dropout, "isograd"): (10, 10),
        (dropout, "cuDNN"): (10, 40),
        (dropout, "FA2"): (20, 20),
    }
    results = [
        Result(row, peer, direction, microseconds=time)
        for (row, peer), pair in times.items()
        for direction, time in zip(DIRECTIONS, pair, strict=True)
    ]
    lines = targets.markdown(trials, peers.all_peers(library), results).splitlines()
    assert lines[-2].endswith("| plain | 20 (0.500x) | 20 (1.000x) | 0.750x |")
    assert lines[-1].endswith("| cuDNN, FA2 | 10 (1.000x) | 10 (2.000x) | 2.000x |")


def test_targets_with_one_title_get_their_mean_and_worst_ratio(library):
    rows = [(make_row(b=b), make_row(b=b, page=16)) for b in (1, 2, 3)]
    trials = [Target("pages", row, base, {}, by_time=False, title="paged") for base, row in rows]
    results = [Result(base, "isograd", "forward", microseconds=10) for base, _ in rows]
    results += [
        Result(rows[i][1], "isograd", "forward", microseconds=t) for i, t in ((0, 10), (1, 40))
    ]
    assert targets.means(trials, peers.all_peers(library), results) == [
        "- paged, forward: geomean 0.500x, worst 0.250x, on 2 of 3 rows"
    ]
