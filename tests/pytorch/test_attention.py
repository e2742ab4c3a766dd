import inspect
from functools import partial
from itertools import pairwise

import isograd
import pytest
import torch
from common import (
    HIDDEN,
    assert_follows,
    assert_same,
    converted,
    differentiate,
    plain_attention,
    plain_logits,
    random,
    small_inputs,
)
from isograd import document_ranges, flash_attn_func, flash_attn_varlen_func

SLOPES = torch.tensor([[0.5, 0.25, 0.1, 0.02], [0.3, 0.2, 0.05, 0.01]])
OPTIONS = {
    "plain": {},
    "causal": {"causal": True},
    "scale": {"softmax_scale": -0.2},
    "zero_scale": {"softmax_scale": 0.0},
    "window": {"window_size": (9, 3)},
    "left_window": {"window_size": (9, -1)},
    "right_window": {"window_size": (-1, 3)},
    "causal_window": {"window_size": (9, 3), "causal": True},
    "softcap": {"softcap": 2.0},
    "negative_softcap": {"softcap": -1.0},
    "alibi": {"alibi_slopes": SLOPES[0]},
    "batch_alibi": {"alibi_slopes": SLOPES, "causal": True},
}


@pytest.mark.parametrize("rows", [(70, 150), (90, 33), (1, 150)], ids=str)
@pytest.mark.parametrize("name", OPTIONS)
def test_each_option_follows_the_formula(device, dtype, name, rows):
    options = {
        key: value.to(device) if torch.is_tensor(value) else value
        for key, value in OPTIONS[name].items()
    }
    kv = (2, rows[1], 2, 64)
    inputs = random(dtype, device, q=(2, rows[0], 4, 64), k=kv, v=kv)
    assert_follows(partial(flash_attn_func, **options), partial(plain_attention, **options), inputs)


@pytest.mark.parametrize(
    "bias", [(2, 4, 24, 40), (4, 24, 40), (2, 1, 1, 40), (40,), (4, 1, 1)], ids=str
)
def test_sinks_and_a_broadcast_bias_get_gradients(device, dtype, bias):
    inputs = small_inputs(dtype, device) | random(torch.float32, device, bias=bias)
    assert_follows(flash_attn_func, plain_attention, inputs)


def test_gradients_match_finite_differences_through_the_lse_too():
    shapes = {"q": (1, 3, 2, 4), "k": (1, 5, 1, 4), "v": (1, 5, 1, 3), "sinks": 2, "bias": (3, 5)}

    def attend(q, k, v, sinks, bias):
        torch.manual_seed(1)
        options = {"causal": True, "softcap": 3.0, "return_attn_probs": True}
        return flash_attn_func(q, k, v, 0.3, sinks=sinks, bias=bias, **options)[:2]

    assert torch.autograd.gradcheck(attend, tuple(random(torch.float64, **shapes).values()))


@pytest.mark.parametrize("frozen", ["q", "sinks", "bias"])
def test_a_frozen_input_leaves_the_other_gradients_alone(device, frozen):
    inputs = small_inputs(torch.float32, device)
    expected = differentiate(flash_attn_func, inputs)
    del expected[frozen]
    function = partial(flash_attn_func, **{frozen: inputs.pop(frozen).detach()})
    assert_same(differentiate(function, inputs), expected)


def test_the_lse_is_returned_in_f32(device, dtype):
    inputs = small_inputs(dtype, device)
    _, lse, signs = flash_attn_func(**inputs, causal=True, return_attn_probs=True)
    del inputs["v"]
    exact = plain_logits(**converted(inputs, "cpu", torch.float64), causal=True).logsumexp(-1)
    torch.testing.assert_close(lse.cpu(), exact.float())
    assert signs.numel() == 0


def test_a_row_without_keys_gives_zeros(device, dtype):
    inputs = random(dtype, device, q=(1, 5, 1, 64), k=(1, 2, 1, 64), v=(1, 2, 1, 64))
    out, lse, _ = flash_attn_func(**inputs, causal=True, return_attn_probs=True)
    assert not out[:, :3].any() and (lse[..., :3] == HIDDEN).all() and lse[..., 3:].isfinite().all()


def test_strides_change_no_bit(device, dtype):
    inputs = random(dtype, device, qkv=(2, 4, 150, 3, 64))

    def attend(layout, qkv):
        return flash_attn_func(*map(layout, qkv.transpose(1, 2).unbind(3)), causal=True)

    strided = differentiate(partial(attend, lambda tensor: tensor), inputs)
    assert_same(strided, differentiate(partial(attend, torch.Tensor.contiguous), inputs))


def test_an_empty_batch_has_empty_results(device):
    inputs = random(torch.float32, device, q=(0, 5, 2, 8), k=(0, 5, 2, 8), v=(0, 5, 2, 8), sinks=2)
    got = differentiate(flash_attn_func, inputs)
    assert got["out"].shape == (0, 5, 2, 8) and not got["sinks"].any()


@pytest.mark.parametrize("index_type", [torch.int32, torch.int64], ids=["i32", "i64"])
def test_packed_sequences_are_attended_one_by_one(device, dtype, index_type):
    cu_q, cu_k = [0, 70, 70, 71, 104], [0, 131, 135, 155, 174]
    options = {"causal": True, "window_size": (50, -1), "softcap": 4.0}
    offsets = [torch.tensor(cu, dtype=index_type, device=device) for cu in (cu_q, cu_k)]

    def packed(q, k, v, **more):
        longest_q = offsets[0].diff().max()
        return flash_attn_varlen_func(q, k, v, *offsets, longest_q, 131, **options, **more)

    def one_by_one(q, k, v, sinks, bias):
        outs = []
        for own_bias, (a, b), (c, d) in zip(bias, pairwise(cu_q), pairwise(cu_k), strict=True):
            terms = {"sinks": sinks, "bias": own_bias[:, : b - a, : d - c]}
            outs += plain_attention(q[None, a:b], k[None, c:d], v[None, c:d], **terms, **options)
        return torch.cat(outs)

    shapes = {"q": (104, 4, 64), "k": (174, 2, 64), "v": (174, 2, 32), "bias": (4, 1, 70, 131)}
    inputs = random(dtype, device, **shapes, sinks=4)
    assert_follows(packed, one_by_one, inputs)
    _, lse, signs = packed(**inputs, dropout_p=0.5, return_attn_probs=True)
    assert lse.shape == (4, 104) and signs.shape == (4, 4, 70, 131)


@pytest.mark.parametrize("low", [torch.bfloat16, torch.float16], ids=["bf16", "f16"])
def test_autocast_lowers_q_k_and_v_alone(device, low):
    inputs = small_inputs(torch.float32, device)
    inputs |= converted({"v": inputs["v"]}, torch.bfloat16)  # as after a rotary embedding

    def by_hand(q, k, v, **terms):
        return flash_attn_func(q.to(low), k.to(low), v.to(low), **terms)

    got = differentiate(torch.autocast(device, low)(flash_attn_func), inputs)
    assert_same(got, differentiate(by_hand, inputs))


def test_the_packed_forms_give_the_same_bits(device, dtype):
    offsets = torch.tensor([0, 30, 60], device=device)
    options, lengths = (0.0, 0.2, True, (9, 0), 3.0), (offsets, offsets, 30, 30)
    sinks = {"sinks": torch.randn(2, device=device)}
    forms = [
        lambda x: isograd.flash_attn_qkvpacked_func(x, *options, **sinks),
        lambda x: isograd.flash_attn_kvpacked_func(x[:, :, 0], x[:, :, 1:], *options, **sinks),
        lambda x: isograd.flash_attn_varlen_qkvpacked_func(
            x.flatten(0, 1), offsets, 30, *options, **sinks
        ).unflatten(0, (2, 30)),
        lambda x: isograd.flash_attn_varlen_kvpacked_func(
            x.flatten(0, 1)[:, 0], x.flatten(0, 1)[:, 1:], *lengths, *options, **sinks
        ).unflatten(0, (2, 30)),
    ]
    inputs = random(dtype, device, x=(2, 30, 3, 2, 64))
    expected = differentiate(lambda x: flash_attn_func(*x.unbind(2), *options, **sinks), inputs)
    for form in forms:
        assert_same(differentiate(form, inputs), expected)


def hiding(seen):
    return torch.zeros(seen.shape).masked_fill(~seen, HIDDEN)


@pytest.mark.parametrize("shape", [(2, 4, 70, 90), (70, 90), (2, 1, 1, 90), (4, 70, 1)], ids=str)
def test_a_boolean_mask_follows_the_formula(device, dtype, shape):
    seen = torch.rand(shape) < 0.6
    inputs = random(dtype, device, q=(2, 70, 4, 64), k=(2, 90, 2, 64), v=(2, 90, 2, 64))
    ours = partial(flash_attn_func, causal=True, mask=seen.to(device))
    assert_follows(ours, partial(plain_attention, causal=True, bias=hiding(seen)), inputs)


@pytest.mark.parametrize("size", [64, (16, 40)], ids=str)
def test_a_block_mask_follows_the_formula(device, dtype, size):
    block_q, block_k = size if isinstance(size, tuple) else (size, size)
    blocks = torch.rand(4, -(-150 // block_q), -(-170 // block_k)) < 0.6
    seen = blocks.repeat_interleave(block_q, 1).repeat_interleave(block_k, 2)[:, :150, :170]
    inputs = random(dtype, device, q=(1, 150, 4, 64), k=(1, 170, 2, 64), v=(1, 170, 2, 64))
    ours = partial(flash_attn_func, block_mask=blocks.to(device), block_size=size)
    assert_follows(ours, partial(plain_attention, bias=hiding(seen)), inputs)


def test_key_ranges_follow_the_formula(device, dtype):
    bounds = torch.randint(-5, 80, (2, 1, 90, 4))
    bounds[..., 0, :2] = torch.tensor([-(2**40), 2**40])
    r, i = bounds[:, :, None].unbind(-1), torch.arange(70)[:, None]
    seen = (r[0] <= i) & (i < r[1]) | (r[2] <= i) & (i < r[3])
    inputs = random(dtype, device, q=(2, 70, 4, 64), k=(2, 90, 2, 64), v=(2, 90, 2, 64))
    ours = partial(flash_attn_func, key_ranges=bounds.to(device))
    assert_follows(ours, partial(plain_attention, bias=hiding(seen)), inputs)


def test_a_document_is_a_run_of_one_number(device):
    ranges = document_ranges(torch.tensor([[7, 7, 2, 7, 7], [1, 1, 1, 1, 1]], device=device))
    assert ranges.tolist() == [[[[0, 2], [0, 2], [2, 3], [3, 5], [3, 5]]], [[[0, 5]] * 5]]
    assert document_ranges(torch.tensor([3, 4], device=device)).tolist() == [[[[0, 1], [1, 2]]]]


def test_the_arguments_are_flash_attentions():
    def positional(function):
        parameters = inspect.signature(function).parameters.values()
        return " ".join(p.name for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD)

    tail = (
        "dropout_p softmax_scale causal window_size softcap alibi_slopes deterministic "
        "return_attn_probs"
    )
    lengths = "cu_seqlens_q cu_seqlens_k max_seqlen_q max_seqlen_k"
    assert positional(flash_attn_func) == f"q k v {tail}"
    assert positional(flash_attn_varlen_func) == f"q k v {lengths} {tail} block_table"
    assert positional(isograd.flash_attn_qkvpacked_func) == f"qkv {tail}"
    assert positional(isograd.flash_attn_kvpacked_func) == f"q kv {tail}"
    packed = isograd.flash_attn_varlen_qkvpacked_func
    assert positional(packed) == f"qkv cu_seqlens max_seqlen {tail}"
    assert positional(isograd.flash_attn_varlen_kvpacked_func) == f"q kv {lengths} {tail}"
    assert positional(isograd.flash_attn_with_kvcache) == (
        "q k_cache v_cache k v rotary_cos rotary_sin cache_seqlens cache_batch_idx cache_leftpad "
        "block_table softmax_scale causal window_size softcap rotary_interleaved alibi_slopes "
        "num_splits return_softmax_lse"
    )
