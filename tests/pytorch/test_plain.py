"""Calls without options take a shorter way, which must change nothing but the time."""

from functools import partial

import isograd
import pytest
import torch
from common import assert_same, converted, differentiate, random
from isograd import plain

FUNCTIONS = {
    "sdpa": (isograd.scaled_dot_product_attention, "is_causal", "scale"),
    "flash": (isograd.flash_attn_func, "causal", "softmax_scale"),
}


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("keys", [40, 70])
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_bits_and_strides_are_the_general_ways(
    device, dtype, monkeypatch, name, causal, keys, transposed
):
    function, *names = FUNCTIONS[name]
    options = dict(zip(names, (causal, 0.2), strict=True))
    options |= {"enable_gqa": True} if name == "sdpa" else {}
    inputs = random(dtype, device, q=(2, 40, 4, 64), k=(2, keys, 2, 64), v=(2, keys, 2, 32))

    def attend(**given):
        tensors = [
            x.transpose(1, 2).contiguous().transpose(1, 2) if transposed else x
            for x in given.values()
        ]
        return function(*(x.transpose(1, 2) if name == "sdpa" else x for x in tensors), **options)

    def results():
        with torch.no_grad():
            inferred = attend(**inputs)
        return differentiate(attend, inputs) | {"inferred": inferred}

    got = results()
    monkeypatch.setattr(plain, "attend", lambda *_: None)
    torch.testing.assert_close(got, results(), rtol=0, atol=0, check_stride=True)


def test_its_backward_needs_no_python_and_has_no_derivative(device):
    x = torch.randn(1, 2, 8, 16, device=device, requires_grad=True)
    out = isograd.scaled_dot_product_attention(x, x, x)
    assert not isinstance(out.grad_fn, torch.autograd.function.BackwardCFunction)
    (gradient,) = torch.autograd.grad(out.sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="derivative"):
        gradient.sum().backward()


def test_a_changed_op_is_not_served():
    assert not plain._is_free(
        "_scaled_dot_product_fused_attention_overrideable", "(Tensor q) -> ()"
    )
    assert not plain._is_free("no_such_op", "() -> ()")


def test_compiled_autograd_traces_it(device):
    torch.compiler.reset()
    inputs = random(torch.float32, device, **dict.fromkeys("qkv", (1, 8, 2, 16)))
    expected = differentiate(isograd.flash_attn_func, inputs)
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="aot_eager")):
        assert_same(differentiate(isograd.flash_attn_func, converted(inputs)), expected)


def test_gradients_match_finite_differences():
    inputs = random(torch.float64, **dict.fromkeys("qkv", (1, 3, 2, 4)))
    assert torch.autograd.gradcheck(
        partial(isograd.flash_attn_func, causal=True), tuple(inputs.values())
    )


@pytest.mark.parametrize("learns", [False, True])
def test_errors_keep_their_types(device, learns):
    x = torch.zeros(1, 4, 2, 600, device=device, requires_grad=learns)
    with pytest.raises(NotImplementedError, match="the limits are"):
        isograd.flash_attn_func(x, x, x)
    with pytest.raises(ValueError, match=r"k\.dtype is f16"):
        isograd.flash_attn_func(x, x.half(), x)
