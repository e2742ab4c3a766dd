"""Every output and gradient of the C interface, against f64 autograd of the formula."""

import pytest
import torch
from common import assert_accurate, assert_same
from fields.cases import CASES, make_inputs
from fields.formula import differentiate
from fields.run import run

# These have f32 accuracy in every dtype.
STATISTICS = ("lse", "max_logit")
DTYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32}


def family_of(backend, dtype):
    on_hopper = backend == "cuda" and torch.cuda.get_device_capability() == (9, 0)
    return "sm90" if on_hopper and dtype != torch.float32 else "portable"


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=DTYPES)
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_each_field_follows_the_formula(library, backend, case, dtype):
    inputs = make_inputs(case, dtype)
    got, keep, kernels = run(library, backend, case, inputs)
    if backend != "cpu":
        assert all(family_of(backend, dtype) in names for names in kernels), kernels
        if keep is not None:
            assert_same(keep, run(library, "cpu", case, inputs)[1])
    exact, plain = (differentiate(case, inputs, keep, to) for to in (torch.float64, dtype))
    for name in got:
        own = ({name: results[name]} for results in (got, exact, plain))
        assert_accurate(*own, torch.float32 if name in STATISTICS else dtype)
