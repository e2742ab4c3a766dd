from functools import partial

import isograd
import pytest
import torch
from common import assert_follows, assert_same, differentiate, random
from torch.nn.attention import SDPBackend, bias, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention as theirs

ours = isograd.scaled_dot_product_attention
# The axes before seq and dim, of Q, K, V and the mask.
LEADING = {
    "usual": ((2, 4), (2, 4), (2, 4), (2, 1)),
    "none": ((), (), (), ()),
    "heads": ((3,), (3,), (3,), (3,)),
    "five": ((2, 3, 2), (2, 3, 2), (2, 3, 2), (3, 1)),
    "five, one mask": ((2, 3, 2), (2, 3, 2), (2, 3, 2), (1, 1, 2)),
    "broadcast": ((2, 4), (1, 1), (4,), ()),
    "one query head": ((2, 1), (2, 3), (2, 3), (3,)),
    "groups": ((2, 4), (2, 2), (2, 2), (2, 4)),
    "uneven groups": ((2, 4), (2, 2), (2, 1), (1, 1)),
}


def math(**arguments):
    """PyTorch's formula, rounded to the inputs' type at each step as a plain one is."""
    torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(True)
    try:
        with sdpa_kernel(SDPBackend.MATH):
            return theirs(**arguments)
    finally:
        torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(False)


@pytest.mark.parametrize("mask", ["none", "causal", "boolean", "additive"])
@pytest.mark.parametrize("name", LEADING)
def test_results_and_gradients_are_pytorchs(device, dtype, name, mask):
    q, k, v, scores = LEADING[name]
    inputs = random(dtype, device, query=(*q, 37, 64), key=(*k, 50, 64), value=(*v, 50, 32))
    options = {"is_causal": mask == "causal", "enable_gqa": "groups" in name, "scale": 0.2}
    if mask == "additive":
        inputs |= random(dtype, device, attn_mask=(*scores, 37, 50))
    seen = {"attn_mask": torch.rand(*scores, 37, 50) < 0.7} if mask == "boolean" else {}
    moved = {key: value.to(device) for key, value in seen.items()}
    assert_follows(partial(ours, **options, **moved), partial(math, **options, **seen), inputs)


@pytest.mark.parametrize("make", [bias.causal_lower_right, bias.causal_upper_left])
def test_a_causal_bias_keeps_its_alignment(device, make):
    inputs = random(
        torch.float32, device, query=(2, 2, 9, 8), key=(2, 2, 20, 8), value=(2, 2, 20, 8)
    )
    formula = partial(math, attn_mask=make(9, 20)._materialize())
    assert_follows(partial(ours, attn_mask=make(9, 20)), formula, inputs)


def test_results_lie_as_the_inputs_do_with_the_same_bits(device, dtype):
    inputs = random(dtype, device, **dict.fromkeys(("query", "key", "value"), (2, 4, 70, 64)))
    views = {n: x.transpose(1, 2).contiguous().transpose(1, 2) for n, x in inputs.items()}
    expected, got = (differentiate(partial(ours, is_causal=True), x) for x in (inputs, views))
    assert_same(got, expected)
    assert all(tensor.is_contiguous() for tensor in expected.values())
    assert all(tensor.transpose(1, 2).is_contiguous() for tensor in got.values())


def test_the_keywords_are_those_of_flash_attn_func(device, dtype):
    x = torch.randn(2, 40, 2, 64, dtype=dtype, device=device)
    options = {
        "window_size": (9, 2),
        "softcap": 3.0,
        "sinks": torch.randn(2, device=device),
        "block_mask": torch.rand(5, 5, device=device) < 0.8,
        "block_size": 8,
        "key_ranges": isograd.document_ranges(torch.arange(40, device=device) // 25),
    }
    got = ours(*[x.transpose(1, 2)] * 3, **options).transpose(1, 2)
    assert_same(got, isograd.flash_attn_func(x, x, x, **options))


def test_groups_need_their_flag():
    q, kv = torch.zeros(1, 4, 3, 8), torch.zeros(1, 2, 3, 8)
    with pytest.raises(ValueError, match="enable_gqa=True"):
        ours(q, kv, kv)


def test_it_compiles_whole_for_every_length(device):
    torch.compiler.reset()
    compiled = torch.compile(ours, fullgraph=True, dynamic=True, backend="aot_eager")
    for rows, stance in ((19, "default"), (35, "fail_on_recompile")):
        shapes = dict.fromkeys(("query", "key", "value"), (2, 3, 4, rows, 16))
        inputs, seen = random(torch.float32, device, **shapes), torch.rand(rows, rows) < 0.7
        with torch.compiler.set_stance(stance):
            got = differentiate(partial(compiled, attn_mask=seen.to(device)), inputs)
        assert_same(got, differentiate(partial(ours, attn_mask=seen.to(device)), inputs))
