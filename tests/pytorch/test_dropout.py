from functools import partial

import pytest
import torch
from common import assert_follows, assert_same, differentiate, plain_attention, small_inputs
from isograd import flash_attn_func
from torch.utils.checkpoint import checkpoint


def test_both_passes_use_the_mask_that_is_returned(device, dtype):
    masks = []

    def attend(**inputs):
        out, _, signs = flash_attn_func(**inputs, dropout_p=0.25, return_attn_probs=True)
        masks.append(signs.cpu() > 0)
        flash_attn_func(**inputs, dropout_p=0.25)  # another mask is drawn before the backward
        return out

    def formula(**inputs):
        return plain_attention(**inputs, kept=masks[0].double() / 0.75)

    assert_follows(attend, formula, small_inputs(dtype, device))
    assert masks[0].float().mean().item() == pytest.approx(0.75, abs=0.03)


def test_each_call_has_its_own_mask_and_manual_seed_repeats_them(device, dtype):
    inputs = small_inputs(dtype, device)

    def two_calls(seed):
        torch.manual_seed(seed)
        return [differentiate(partial(flash_attn_func, dropout_p=0.5), inputs) for _ in range(2)]

    first, second = two_calls(1)
    assert_same(two_calls(1), [first, second])
    assert not torch.equal(first["out"], second["out"])
    assert not torch.equal(first["out"], two_calls(2)[0]["out"])


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_recomputes_the_same_mask(device, dtype, reentrant):
    tensors = list(small_inputs(dtype, device).values())

    def block(q, k, v, sinks, bias):
        return flash_attn_func(q, k, v, 0.5, sinks=sinks, bias=bias).square()

    def gradients(function):
        torch.manual_seed(1)
        leaves = [tensor.detach().requires_grad_() for tensor in tensors]
        function(*leaves).sum().backward()
        return [leaf.grad for leaf in leaves]

    assert_same(gradients(partial(checkpoint, block, use_reentrant=reentrant)), gradients(block))
