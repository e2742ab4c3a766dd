"""The judge passes what is right, and fails each way of being wrong."""

import pytest
import torch

from support import judge

BF16 = torch.bfloat16


@pytest.fixture
def exact():
    return torch.randn(2, 40, 64, dtype=torch.float64)


@pytest.fixture(params=[False, True], ids=["alone", "with_plain"])
def check(request):
    def check(got, exact, dtype=BF16):
        judge.require_accurate("x", got, exact, dtype, exact.to(dtype) if request.param else None)

    return check


def test_a_rounded_truth_passes(check, exact, dtype):
    check(exact.to(dtype), exact, dtype)
    check(0 * exact.to(dtype), 0 * exact, dtype)


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf, 100])
def test_one_wild_element_fails_and_is_placed(check, exact, value):
    got = exact.to(BF16)
    got[1, 39, 5] = value
    with pytest.raises(ArithmeticError, match=r"\[1, 39, 5\]|rows \[1, 2\]"):
        check(got, exact)


def test_an_infinity_must_match_and_excuses_nothing(check, exact):
    exact[0, 0, 0] = -torch.inf
    check(exact.to(BF16), exact)
    for at, value in (((0, 0, 0), torch.inf), ((0, 0, 0), -1e30), ((0, 0, 1), 100)):
        got = exact.to(BF16)
        got[at] = value
        with pytest.raises(ArithmeticError):
            check(got, exact)


def test_a_nan_in_the_truth_fails(check, exact):
    exact[0, 0, 0] = torch.nan
    with pytest.raises(ArithmeticError):
        check(exact.to(BF16), exact)


def test_a_bad_row_fails_however_large_the_other_rows(check, exact):
    exact[0] *= 1000
    got = exact.to(BF16)
    got[1, 20] *= 1.25
    with pytest.raises(ArithmeticError, match=r"block of 16 rows \[1, 1\]"):
        check(got, exact)


def test_a_shape_that_broadcasts_fails(check, exact):
    with pytest.raises(ArithmeticError, match="shape"):
        check(exact[:1], exact[:1].expand(2, -1, -1))


def test_tf32_fails_as_f32(check, exact):
    with pytest.raises(ArithmeticError):
        check(exact.half(), exact, torch.float32)  # f16 has TF32's digits


def test_plain_attention_sharpens_the_verdict_on_one_element(exact):
    got = exact.to(BF16)
    got[0, 3, 3] += 0.25
    judge.require_accurate("x", got, exact, BF16)
    with pytest.raises(ArithmeticError, match="element"):
        judge.require_accurate("x", got, exact, BF16, exact.to(BF16))


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_broken_plain_result_excuses_nothing(exact, value):
    with pytest.raises(ArithmeticError):
        judge.require_accurate("x", exact, exact, BF16, torch.full_like(exact, value))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, BF16], ids=str)
def test_a_sum_may_round_once_and_no_more(dtype):
    exact = torch.randn(judge.SUM_CHUNK_ROWS + 1, 8, dtype=torch.float64)
    exact[0] = 1e-7  # a subnormal of f16
    exact[-1] = 1
    got = exact.to(dtype)
    judge.require_rounded_once("x", got, exact, exact.abs())
    for value in (torch.nan, torch.inf, 1 + max(torch.finfo(dtype).eps, 2**-19)):
        got[-1, 3] = value
        with pytest.raises(ArithmeticError, match=r"from row 4096, element \[0, 3\]"):
            judge.require_rounded_once("x", got, exact, exact.abs())
