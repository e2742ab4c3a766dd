"""The top-k benchmark's ids, checks and tables, on rows small enough for the CPU."""

import importlib.machinery
import sys
import types
from dataclasses import replace

import pytest
import topk
import topk_ids
import topk_passes
import topk_problem
import topk_rows
import torch
from topk_problem import Problem
from topk_rows import Row
from topk_table import BACKWARD, FLASH_MLA, FORWARD, Result, markdown

SMALL = Row("small", h=4, d=24, dv=16, slots=16, s=50)
SETS = {
    "random": [SMALL, replace(SMALL, d=16, s=40)],
    "indexer": [replace(SMALL, ids="indexer")],
    "repeated": [replace(SMALL, ids="repeated")],
    "weights": [SMALL],
    "decode": [replace(SMALL, b=3, q=2, page=8)],
}


class OneMicrosecond:
    def microseconds(self, call, may_wait=False):
        call()
        return 1.0


def plain_flash_mla(q, kv, indices, sm_scale, d_v=512, attn_sink=None, topk_length=None):
    hidden = indices < 0
    if topk_length is not None:
        hidden |= torch.arange(indices.shape[-1], device=q.device) >= topk_length[:, None, None]
    k = kv[indices[:, 0].long(), 0].float()
    scores = (sm_scale * q.float() @ k.mT).masked_fill(hidden, -torch.inf)
    return (scores.softmax(-1) @ k[..., :d_v]).to(q.dtype), scores.amax(-1), scores.logsumexp(-1)


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(topk_problem, "QUERY_CHUNK", 16)


@pytest.fixture
def flash_mla(monkeypatch):
    module = types.ModuleType("flash_mla")
    module.__spec__ = importlib.machinery.ModuleSpec("flash_mla", None)
    module.flash_mla_sparse_fwd = plain_flash_mla
    monkeypatch.setitem(sys.modules, "flash_mla", module)
    return module


@pytest.fixture
def bench(library, backend, flash_mla, monkeypatch, capsys):
    """Runs the command on small rows, and returns whether it failed and what it printed."""
    monkeypatch.setattr(topk, "SETS", SETS)

    def run(*arguments):
        options = topk.parse(list(arguments))
        options.backend = backend
        return topk.run_sets(library, OneMicrosecond(), options), capsys.readouterr().out

    return run


def ids_of(row, device):
    return topk_ids.make_ids(row, torch.Generator(device).manual_seed(0))[0, :, 0].tolist()


def test_random_ids_are_distinct_and_unsorted(device):
    ids = ids_of(replace(SMALL, s=1100), device)
    assert len(ids) == 1100
    assert all(len(set(own)) == 16 and own != sorted(own) for own in ids)
    assert {key for own in ids for key in own} == set(range(1100))


def test_an_indexers_ids_are_causal_and_mostly_those_of_the_query_before(device):
    ids = ids_of(replace(SMALL, s=2100, slots=64, ids="indexer"), device)
    for query, own in enumerate(ids):
        seen = own[: query + 1]
        assert own[len(seen) :] == [-1] * (64 - len(seen))
        assert len(set(seen)) == len(seen)
        assert (min(seen), max(seen)) == (0, query)
        assert set(range(max(query - 15, 0), query)) <= set(seen)

    def shared(distance):
        pairs = zip(ids[1000:], ids[1000 + distance :], strict=False)
        return torch.tensor([len(set(a) & set(b)) / 64 for a, b in pairs]).mean()

    assert 0.75 < shared(1) < 0.95
    assert shared(1000) < 0.4


def test_repeated_ids_name_key_0_in_a_quarter_of_the_slots(device):
    assert all(own.count(0) in (4, 5) for own in ids_of(SETS["repeated"][0], device))


def test_every_set_passes_its_checks_and_gets_a_table(bench):
    assert list(SETS) == list(topk_rows.SETS)
    failed, text = bench()
    assert not failed, text
    assert text.count("| model |") == len(SETS)
    assert text.count("geomean 1.000x") == 3
    assert "| - |" not in text


def test_flags_choose_rows_and_passes(bench):
    _, text = bench("--only", "s=40", "--forward", "--alone")
    assert text.count("| small |") == 1
    assert "backward" not in text
    assert "FlashMLA" not in text
    _, text = bench("--set", "indexer", "decode", "--backward")
    assert text.count("| small |") == 1
    assert "forward" not in text


@pytest.mark.parametrize("flags", ["--only nothing", "--only (", "--set decode --backward"])
def test_flags_that_choose_nothing_are_refused(flags):
    with pytest.raises(SystemExit, match="2"):
        topk.parse(flags.split())


def test_a_wrong_peer_costs_only_its_own_cells(bench, flash_mla):
    flash_mla.flash_mla_sparse_fwd = lambda q, *rest, **named: plain_flash_mla(-q, *rest, **named)
    failed, text = bench("--set", "indexer")
    assert not failed
    assert "FlashMLA: O of the sampled queries" in text
    assert text.count(" - |") == 2


def test_an_unwritten_dk_fails_the_run(bench, monkeypatch):
    real = topk_passes.backward

    def idle(*arguments):
        ours = real(*arguments)
        ours.call()
        ours.written = ours.results["dK"]
        ours.results["dK"] = ours.written.clone()
        return ours

    monkeypatch.setattr(topk_passes, "backward", idle)
    failed, text = bench("--set", "repeated")
    assert failed
    assert "backward: dK is not finite" in text


@pytest.mark.parametrize("name", ["O", "LSE", "key_weights", "dQ", "dK"])
def test_one_wrong_query_or_key_fails_the_check(library, device, name):
    problem = Problem(SMALL, device)
    forward = topk_passes.forward(library, device, problem, weights=True)
    saved = forward.run_afresh(0)
    without_weights = {name: saved[name] for name in ("O", "LSE")}
    results = saved | topk_passes.backward(library, device, problem, without_weights).run_afresh(0)
    problem.check(results, saved)
    wrong = results[name].clone()
    (wrong.mT if name == "LSE" else wrong)[0, -1] *= 1.05
    with pytest.raises(ArithmeticError, match=f"{name} of the sampled"):
        problem.check({name: wrong}, saved)


def test_other_bits_in_a_second_run_fail_the_check(library, device):
    problem = Problem(SMALL, device)
    forward = topk_passes.forward(library, device, problem)
    real, flips = forward.call, [1, 0]

    def unsteady():
        real()
        forward.results["O"].view(torch.int16)[0, 7, 1, 3] ^= flips.pop()

    unsteady.workspace = real.workspace
    forward.call = unsteady
    with pytest.raises(ArithmeticError, match="two runs differ in the bits of O"):
        topk.check(problem, forward, forward.results)


def test_rates_count_visible_slots_and_the_mean_is_geometric():
    slots = 8192 * 2048
    times = {FORWARD: 4000, FLASH_MLA: 8000, BACKWARD: 20000}
    results = [
        Result(topk_rows.GLM, slots, 3 << 20, times),
        Result(topk_rows.GLM, slots // 2, 0, times | {FLASH_MLA: 2000}),
    ]
    lines = markdown("random", list(times), results).splitlines()
    assert lines[4].endswith("| 8192 | 584 | 292 | 295 | 3 | 2.00x |")
    assert lines[5].endswith("| 8192 | 292 | 584 | 148 | 0 | 0.50x |")
    assert lines[-1] == "- forward over FlashMLA: geomean 1.000x, worst 0.500x, on 2 of 2 rows"
