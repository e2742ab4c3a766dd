"""The benchmark of whole steps, on tiny models."""

import pytest
import step_rows
import steps
import torch


def test_each_uncompiled_row_is_right_and_repeats(capsys):
    assert steps.main(["--tiny", "--seconds", "0.01", "--only", "^(?!.*compiled)"]) == 0
    assert capsys.readouterr().out.count("| yes / ") == 8


@pytest.mark.parametrize(
    ("ours", "words"),
    [
        (lambda: [torch.zeros(1)], "wrong"),
        (lambda: [torch.ones(1), torch.tensor(torch.seed() % 2**62)], "no /"),
    ],
)
def test_a_wrong_or_varying_result_fails_its_row(ours, words):
    row = step_rows.Row("faulty", lambda *_: [ours, lambda: [torch.ones(1)]], is_model=False)
    line, passed = steps.measure(row, "cpu", True, 0.001)
    assert words in line and not passed
