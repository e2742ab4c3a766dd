"""The transforms of torch.func."""

import isograd
import pytest
import torch
from common import assert_same, random, small_inputs
from torch.func import grad, jacrev, vmap


def loss(inputs, ids):
    q = isograd.embedding(ids, inputs["table"]).view(1, -1, 2, 16)
    out = isograd.flash_attn_func(q, q, q, causal=True, sinks=inputs["sinks"]).view(-1, 32)
    return isograd.index_add(inputs["table"], 0, ids, out).square().sum()


def by_autograd(inputs, ids):
    return dict(
        zip(inputs, torch.autograd.grad(loss(inputs, ids), [*inputs.values()]), strict=True)
    )


@pytest.mark.parametrize("compiled", [False, True])
def test_grad_gives_autograds_bits(device, compiled):
    torch.compiler.reset()
    inputs = random(torch.float32, device, table=(9, 32), sinks=2)
    ids = torch.randint(9, (20,), device=device)
    function = grad(loss)
    if compiled:
        function = torch.compile(function, fullgraph=True, backend="aot_eager")
    constants = {name: tensor.detach() for name, tensor in inputs.items()}
    assert_same(function(constants, ids), by_autograd(inputs, ids))


def test_vmap_gives_each_samples_gradients(device):
    inputs = random(torch.float32, device, table=(9, 32), sinks=2)
    ids = torch.randint(9, (3, 20), device=device)
    got = vmap(grad(loss), (None, 0))(inputs, ids)
    for sample, own in enumerate(ids):
        torch.testing.assert_close({n: x[sample] for n, x in got.items()}, by_autograd(inputs, own))


def test_jacrev_is_autograds_jacobian(device):
    def attend(q):
        return isograd.scaled_dot_product_attention(q, q, q)

    q = torch.randn(1, 1, 3, 4, device=device)
    assert_same(jacrev(attend)(q), torch.autograd.functional.jacobian(attend, q))


def test_an_outer_level_sees_through_an_inner_one(device):
    ids = torch.tensor([0, 2, 2], device=device)

    def nested(embed, table):
        return grad(lambda x: grad(lambda y: embed(ids, y).pow(3).sum())(x).square().sum())(table)

    table = torch.randn(4, 8, device=device)
    expected = nested(torch.nn.functional.embedding, table)
    torch.testing.assert_close(nested(isograd.embedding, table), expected)


def test_attentions_second_derivative_is_refused_and_not_zero(device):
    inputs = small_inputs(torch.float32, device)
    first = grad(lambda q: isograd.flash_attn_func(**inputs | {"q": q}).sum())
    with pytest.raises(RuntimeError, match="no second derivative"):
        grad(lambda q: first(q).sum())(inputs["q"])
    with pytest.raises(RuntimeError, match="no second derivative"):
        first(inputs["q"]).sum().backward()
