"""Holds PyTorch tensors to a truth in f64. docs/internals/judge.md states the bounds.

The tests import this file, and the benchmark links to it. Each check raises ArithmeticError, and
fails a NaN, a wrong shape, and an infinity that the truth does not have.
"""

from collections.abc import Mapping

import torch

# The terms of one row can cancel and leave only the rounding of O, so rows are judged in blocks.
BLOCK_ROWS = 16
BLOCK_FLOOR = 1e-5
# Sums in f32 stray by far more than f32's own epsilon, so these stand in for it. The blocks' must
# also serve the benchmark's rows of 16,384 keys. TF32 fails both.
LEAST_BLOCK_EPSILON = 2**-15
LEAST_ELEMENT_EPSILON = 2**-18
# Of a sum's absolute terms. Terms of one sign could round alike and exceed it; random ones do not.
SUM_EPSILON = 2**-20
# Large tables are judged a part at a time, since each temporary is in f64.
SUM_CHUNK_ROWS = 4096


def require_finite(results: Mapping[str, torch.Tensor]) -> None:
    """Raise unless every element is finite."""
    for name, result in results.items():
        if not result.isfinite().all():
            raise ArithmeticError(f"{name} is not finite")


def require_accurate(
    name: str,
    got: torch.Tensor,
    exact: torch.Tensor,
    dtype: torch.dtype,
    plain: torch.Tensor | None = None,
) -> None:
    """Judge a result, [..., rows, columns], that was computed in `dtype`.

    `plain` is the result of a plain implementation in `dtype`. With it, each element is judged as
    well as each block of rows. Without it, a block gets no allowance for that result's error.
    """
    epsilon = torch.finfo(dtype).eps
    error = _error(name, got, exact)
    size = _size(exact)
    block_bound = 2 * max(epsilon, LEAST_BLOCK_EPSILON) * _block_rms(size) + BLOCK_FLOOR
    if plain is not None:
        plain_error = _error(f"the plain {name}", plain, exact)
        bound = 2 * plain_error.max() + max(epsilon, LEAST_ELEMENT_EPSILON) * size.max()
        _require_within(f"{name}, element", error, bound)
        block_bound += 2 * _block_rms(plain_error)
    _require_within(f"{name}, block of {BLOCK_ROWS} rows", _block_rms(error), block_bound)


def require_rounded_once(
    name: str, got: torch.Tensor, exact: torch.Tensor, absolute_terms: torch.Tensor
) -> None:
    """Judge sums, [rows, width], that were added in f32 and then rounded to their own dtype."""
    _require_shape(name, got, exact)
    number = torch.finfo(got.dtype)
    for first in range(0, len(exact), SUM_CHUNK_ROWS):
        rows = slice(first, first + SUM_CHUNK_ROWS)
        rounding = _size(exact[rows]).clamp(min=number.tiny) * number.eps / 2
        bound = rounding + SUM_EPSILON * absolute_terms[rows]
        error = _error(name, got[rows], exact[rows])
        _require_within(f"{name} from row {first}, element", error, bound)


def _require_shape(name: str, got: torch.Tensor, exact: torch.Tensor) -> None:
    if got.shape != exact.shape:
        raise ArithmeticError(f"{name} has shape {list(got.shape)}, not {list(exact.shape)}")


def _error(name: str, got: torch.Tensor, exact: torch.Tensor) -> torch.Tensor:
    _require_shape(name, got, exact)
    got = got.to(exact.device, torch.float64)
    # Equal infinities would subtract to NaN.
    return (got - exact).abs().where(got != exact, 0)


def _size(exact: torch.Tensor) -> torch.Tensor:
    """An infinity counts as 0, or it would excuse any error beside it."""
    return exact.abs().where(exact.isfinite(), 0)


def _block_rms(values: torch.Tensor) -> torch.Tensor:
    squares = values.square().mean(-1)
    means = torch.nn.functional.avg_pool1d(
        squares.reshape(-1, squares.shape[-1]), BLOCK_ROWS, ceil_mode=True
    )
    return means.reshape(*squares.shape[:-1], -1).sqrt()


def _require_within(what: str, error: torch.Tensor, bound: torch.Tensor) -> None:
    # NaN is within nothing, and a bound that is not finite would prove nothing.
    within = (error <= bound) & bound.isfinite()
    if within.all():
        return
    worst = (error / bound).nan_to_num(torch.inf).masked_fill(within, -1).argmax()
    at = tuple(int(index) for index in torch.unravel_index(worst, error.shape))
    raise ArithmeticError(
        f"{what} {list(at)}: the error is {float(error[at]):.3g} and the bound "
        f"{float(bound.expand_as(error)[at]):.3g}; {int((~within).sum())} of {error.numel()} fail"
    )
