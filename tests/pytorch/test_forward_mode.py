from functools import partial

import pytest
import torch
from common import assert_same, small_inputs
from isograd import embedding, flash_attn_func, flash_attn_varlen_func
from torch.autograd import forward_ad
from torch.func import jacfwd, jvp, vmap

refused = partial(pytest.raises, NotImplementedError, match="isograd: .* no forward-mode")


def by_jvp(function, x):
    return jvp(function, (x,), (torch.ones_like(x),))


def by_dual_tensors(function, x):
    with forward_ad.dual_level():
        return function(forward_ad.make_dual(x, torch.ones_like(x)))


def without_grad(function, x):
    with torch.no_grad():
        return by_dual_tensors(function, x)


def through_vmap(function, x):
    return by_jvp(vmap(function), x[None])


def from_an_outer_level(function, x):
    return by_jvp(lambda x: by_jvp(lambda scale: scale * function(x), x.new_ones(())), x)


def by_jacfwd(function, x):
    return jacfwd(lambda scale: function(scale * x))(x.new_ones(()))


WAYS = [by_jvp, by_dual_tensors, without_grad, through_vmap, from_an_outer_level, by_jacfwd]


def constants(device):
    return {name: x.detach() for name, x in small_inputs(torch.float32, device).items()}


@pytest.mark.parametrize("name", ["q", "k", "v", "sinks", "bias", "alibi_slopes"])
@pytest.mark.parametrize("way", WAYS)
def test_a_tangent_into_attention_is_refused(device, way, name):
    inputs = constants(device) | {"alibi_slopes": torch.rand(4, device=device)}
    with refused():
        way(lambda x: flash_attn_func(**inputs | {name: x}), inputs[name])


@pytest.mark.parametrize("way", WAYS)
def test_a_tangent_into_packed_attention_or_the_embedding_is_refused(device, way):
    ids, rows = torch.tensor([0, 2, 5], device=device), torch.randn(6, 1, 8, device=device)
    with refused():
        way(lambda x: flash_attn_varlen_func(x, x, x, ids, ids, 3, 3), rows)
    with refused():
        way(partial(embedding, ids), rows[:, 0])


def test_a_compiled_jvp_is_refused(device):
    torch.compiler.reset()
    q = constants(device)["q"]
    compiled = torch.compile(by_jvp, backend="aot_eager")
    with pytest.raises(RuntimeError, match="no forward-mode"):
        compiled(lambda x: flash_attn_func(x, x, x), q)


def test_a_tangent_into_the_backward_is_refused(device):
    inputs = small_inputs(torch.float32, device)
    table = torch.randn(6, 8, device=device, requires_grad=True)
    rows = embedding(torch.tensor([0, 2], device=device), table)
    for out, leaf in ((flash_attn_func(**inputs), inputs["q"]), (rows, table)):
        with refused():
            by_dual_tensors(partial(torch.autograd.grad, out, leaf), torch.ones_like(out))


def test_a_tangent_may_pass_beside_attention(device):
    inputs = constants(device)
    _, tangent = by_jvp(lambda x: x * flash_attn_func(**inputs), inputs["q"])
    assert_same(tangent, flash_attn_func(**inputs))
