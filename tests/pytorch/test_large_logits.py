from functools import partial

import isograd
import pytest
import torch
from common import assert_accurate, converted, differentiate, plain_attention, random


@pytest.mark.parametrize("least", [None, -1e9], ids=["finfo.min", "-1e9"])
def test_a_left_padded_batch_under_a_finite_mask_has_plain_attentions_gradients(
    device, dtype, least
):
    shape = (2, 160, 2, 64)
    inputs = random(dtype, device, q=shape, k=shape, v=shape)
    seen = torch.ones(160, 160, dtype=torch.bool).tril().repeat(2, 1, 1, 1)
    seen[1, ..., :37] = False
    mask = torch.zeros(seen.shape, dtype=dtype).masked_fill(~seen, least or torch.finfo(dtype).min)
    got = differentiate(partial(isograd.flash_attn_func, bias=mask.to(device)), inputs)
    formula = partial(plain_attention, bias=mask)
    plain = differentiate(formula, converted(inputs, "cpu"))
    # Beside -1e9 a logit survives in f64, which the CPU computes in, and is lost in f32.
    truth = torch.float64 if device == "cpu" else torch.float32
    exact = differentiate(formula, converted(inputs, "cpu", truth))
    assert_accurate(got, {name: value.double() for name, value in exact.items()}, plain, dtype)


@pytest.mark.parametrize("size", [1e4, 1e5])
def test_huge_logits_give_each_row_the_value_of_its_best_key(device, dtype, size):
    shape = (1, 64, 1, 64)
    q, k, v = random(dtype, device, q=shape, k=shape, v=shape).values()
    large_q, large_k = q * size, k * size
    out = isograd.flash_attn_func(large_q, large_k, v)
    out.sum().backward()
    best = (large_q[0, :, 0].double() @ large_k[0, :, 0].double().T).argmax(1)
    torch.testing.assert_close(out, v[:, best])
    counts = best.bincount(minlength=64).to(dtype)
    torch.testing.assert_close(v.grad[0, :, 0], counts[:, None].expand(64, 64))
    assert q.grad.isfinite().all()
    assert k.grad.isfinite().all()
