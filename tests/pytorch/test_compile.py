from functools import partial

import pytest
import torch
from common import (
    assert_follows,
    assert_same,
    differentiate,
    plain_attention,
    random,
    small_inputs,
)
from isograd import attention_ops, embedding, flash_attn_func, flash_attn_varlen_func
from isograd.attention import make_problem
from torch.utils.checkpoint import checkpoint


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize("packed", [False, True], ids=["padded", "packed"])
def test_opcheck_accepts_attention(device, dtype, packed):
    q, k, v, sinks, bias = small_inputs(dtype, device).values()
    slopes = torch.rand(4, device=device)
    layout = {"visible": torch.rand(2, 1, 1, 40, device=device) < 0.8}
    if packed:
        q, k, v = (tensor.flatten(0, 1)[None] for tensor in (q, k, v))
        offsets = torch.tensor([[0, 24, 40], [0, 35, 75]], device=device)
        layout = {"cu_seqlens": offsets.unbind(), "max_seqlens": (24, 40)}
    problem = make_problem(q, k, v, 0.2, None, True, (9, 0), 5.0, slopes, sinks, bias, **layout)
    constants = [field.detach() if torch.is_tensor(field) else field for field in problem]
    leaves = [tensor.clone().requires_grad_() for tensor in constants[:5]]
    torch.library.opcheck(attention_ops.forward, (*leaves, *constants[5:]))
    o, lse = attention_ops.forward(*constants)
    results = (o, lse, torch.randn_like(o), None, [True, True, True, False, True])
    torch.library.opcheck(attention_ops.backward, (*constants, *results))
    torch.library.opcheck(attention_ops.dropout_mask, tuple(constants))


def test_opcheck_accepts_the_embedding(device, dtype):
    table, values = random(dtype, device, table=(9, 16), values=(30, 16)).values()
    ids = torch.randint(9, (30,), device=device)
    torch.library.opcheck(torch.ops.isograd.embedding, (table, ids, 2, True))
    torch.library.opcheck(torch.ops.isograd.embedding_backward, (values.detach(), ids, 9, 2, True))


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("layout", [attention_ops.HEADS_FIRST, attention_ops.HEADS_FIRST_INPUTS])
def test_opcheck_accepts_heads_first_attention_with_lengths(device, layout, transposed):
    q, k, v, *_ = (x.detach() for x in small_inputs(torch.float32, device).values())
    operands = [x.transpose(1, 2) for x in (q, k, v)]
    operands = [(x if transposed else x.contiguous()).requires_grad_() for x in operands]
    problem = make_problem(*operands, 0.0, None, True, (-1, -1), 0.0, None, None, None)
    lengths = torch.tensor([30, 7], device=device)
    storage = attention_ops.Storage(layout, seqlens_k=lengths, left_pad_k=40 - lengths)
    torch.library.opcheck(attention_ops.forward, (*problem, *storage))
    constants = [field.detach() if torch.is_tensor(field) else field for field in problem]
    o, lse = attention_ops.forward(*constants, *storage)
    results = (o, lse, torch.randn_like(o), None, [True, True, True, False, False])
    torch.library.opcheck(attention_ops.backward, (*constants, *results, *storage))


def test_opcheck_accepts_bags_and_sums(device):
    shapes = {"table": (9, 16), "values": (3, 16), "weights": 30, "addends": (30, 16)}
    table, values, weights, addends = random(torch.float32, device, **shapes).values()
    ids, offsets = (
        torch.randint(9, (30,), device=device),
        torch.tensor([0, 4, 4, 30], device=device),
    )
    ops = torch.ops.isograd
    torch.library.opcheck(ops.embedding, (table, ids, 2, False, weights, offsets, True))
    torch.library.opcheck(ops.embedding_backward, (values, ids, 9, 2, False, weights, offsets))
    torch.library.opcheck(ops.gather_dot, (table, ids, values, 2, False, None, offsets))
    torch.library.opcheck(ops.scatter_add, (table, ids, addends, 0.5))


def test_inductor_keeps_every_bit(device):
    ids = torch.randint(50, (40,), device=device)
    offsets = torch.tensor([0, 13, 40], dtype=torch.int32, device=device)

    def model(table, k, v, sinks, bias):
        q = embedding(ids, table, padding_idx=3).view(40, 4, 64)
        q = flash_attn_varlen_func(q, k, v, offsets, offsets, 27, 27, causal=True)
        k, v = (tensor.detach()[None] for tensor in (k, v))
        return flash_attn_func(q[None], k, v, window_size=(5, 2), sinks=sinks, bias=bias)

    shapes = {"table": (50, 256), "k": (40, 2, 64), "v": (40, 2, 64), "bias": (4, 40, 40)}
    inputs = random(torch.bfloat16, device, **shapes) | random(torch.float32, device, sinks=4)
    compiled = torch.compile(model, fullgraph=True)
    assert_same(differentiate(compiled, inputs), differentiate(model, inputs))


@pytest.mark.parametrize("checkpointed", [False, True], ids=["saved", "checkpointed"])
def test_inductor_draws_fresh_masks_that_the_backward_sees(device, checkpointed):
    def block(**inputs):
        return flash_attn_func(**inputs, dropout_p=0.5, return_attn_probs=True)

    @torch.compile(fullgraph=True)
    def compiled(**inputs):
        return checkpoint(block, **inputs, use_reentrant=False) if checkpointed else block(**inputs)

    masks = []

    def attend(**inputs):
        out, _, signs = compiled(**inputs)
        masks.append(signs.cpu() > 0)
        return out

    inputs = small_inputs(torch.float32, device)
    for step in range(3):
        if step != 1:
            torch.manual_seed(1)
        assert_follows(attend, lambda **given: plain_attention(**given, kept=masks[-1] * 2), inputs)
    assert not torch.equal(masks[0], masks[1]) and torch.equal(masks[0], masks[2])


def test_one_graph_serves_every_length_under_autocast(device):
    @torch.autocast(device, torch.bfloat16)
    def model(q, k, v, offsets, longest, sinks):
        packed = flash_attn_varlen_func(q, k, v, offsets, offsets, longest, longest, sinks=sinks)
        return flash_attn_func(packed[None], packed[None], packed[None], causal=True)

    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    for lengths, stance in (([0, 7, 19], "default"), ([0, 9, 12, 35], "fail_on_recompile")):
        inputs = random(
            torch.float32, device, **dict.fromkeys("qkv", (lengths[-1], 4, 64)), sinks=4
        )
        fixed = {"offsets": torch.tensor(lengths, device=device), "longest": lengths[-1] - 2}
        with torch.compiler.set_stance(stance):
            got = differentiate(partial(compiled, **fixed), inputs)
        assert_same(got, differentiate(partial(model, **fixed), inputs))


@pytest.mark.parametrize("checkpointed", [False, True], ids=["saved", "checkpointed"])
@pytest.mark.parametrize("budget", [0.0, 0.5])
def test_a_memory_budget_keeps_one_mask_for_both_passes(device, budget, checkpointed):
    def block(q, k, v):
        # The products are dear to keep, so the compiler has to recompute something.
        return flash_attn_func(q @ q[0, :, 0] / 8, k @ k[0, :, 0] / 8, v, dropout_p=0.5)

    def model(*inputs):
        return checkpoint(block, *inputs, use_reentrant=False) if checkpointed else block(*inputs)

    q, k = random(torch.float32, device, q=(1, 32, 1, 32), k=(1, 32, 1, 32)).values()
    # With V and dO the identity, O holds the forward's weights and dV the backward's, transposed.
    eye = torch.eye(32, device=device)[None, :, None]
    v = eye.clone().requires_grad_()
    with torch._functorch.config.patch(activation_memory_budget=budget):
        compiled = torch.compile(model, fullgraph=True)
        outs = [compiled(q, k, v) for _ in range(2)]
        for out in outs:
            _, _, dv = torch.autograd.grad(out, (q, k, v), eye)
            torch.testing.assert_close(dv.transpose(1, 3), out)
    assert not torch.equal(outs[0] == 0, outs[1] == 0)
