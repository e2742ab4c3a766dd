"""A seeded part of the sweep, and proof that the sweep can fail."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from sweep import judge, workers
from sweep.verdicts import assert_verdicts
from unruly_worker import unruly

SAMPLE = 80


def test_a_seeded_part_of_the_sweep_has_no_failure(device, tmp_path):
    report = tmp_path / "report.json"
    options = ["--device", device, "--sample", str(SAMPLE), "--report", report]
    path = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    result = subprocess.run(
        [sys.executable, "-m", "sweep", *options],
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    ranks = [model["rank"] for model in json.loads(report.read_text()).values()]
    assert len(ranks) == SAMPLE and ranks.count("match") >= SAMPLE * 0.4, result.stdout


@pytest.mark.parametrize(
    ("fault", "verdict"),
    [
        (lambda mask: None, "wrong"),
        (lambda mask: torch.full(mask.shape, torch.nan), "wrong"),
        (lambda mask: mask.no_such_field, "foreign error"),
    ],
)
def test_the_sweep_fails_a_faulty_attention(monkeypatch, fault, verdict):
    right = judge.attention_forward

    def faulty(module, q, k, v, mask, **options):
        return right(module, q, k, v, fault(mask), **options)

    monkeypatch.setattr(judge, "attention_forward", faulty)
    assert_verdicts("BertModel", "cpu", left=verdict)


def test_the_sweep_fails_a_model_that_says_nothing(monkeypatch):
    monkeypatch.setattr("isograd.transformers_load._warn_of_own_attention", lambda model: None)
    assert_verdicts("DebertaModel", "cpu", plain="silent")


def test_the_sweep_outlives_its_workers():
    expected = {"dies": "crash", "dies under eager": "eager fails", "hangs": "crash"}
    expected["works"] = "match"
    results = workers.run(list(expected), "cpu", 2, 3, unruly)
    assert {job: verdicts["load"][0] for job, verdicts in results} == expected
