from functools import partial

import isograd
import pytest
import torch
from common import assert_follows, assert_same, converted, differentiate, random

OPTIONS = [{}, {"padding_idx": 0}, {"padding_idx": -49}, {"scale_grad_by_freq": True}]


def skewed_ids(*shape):
    return (50 ** torch.rand(shape)).long() - 1


@pytest.mark.parametrize("shape", [(), (300,), (2, 3, 4, 5, 6)], ids=str)
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_embedding_follows_pytorchs(device, dtype, options, shape):
    ids = skewed_ids(*shape)
    ours = partial(isograd.embedding, ids.to(device), **options)
    theirs = partial(torch.nn.functional.embedding, ids, **options)
    assert_follows(ours, theirs, random(dtype, device, weight=(50, 37)))


def test_a_hot_row_is_rounded_once(device):
    weight = torch.zeros(3, 8, dtype=torch.bfloat16, device=device, requires_grad=True)
    isograd.embedding(torch.ones(4096, dtype=torch.int32, device=device), weight).sum().backward()
    assert weight.grad.tolist() == [[0] * 8, [4096] * 8, [0] * 8]


def test_the_gradient_repeats_its_bits(device):
    lookup = partial(isograd.embedding, skewed_ids(20000).to(device))
    inputs = random(torch.float32, device, weight=(50, 64))

    def function(weight):
        return lookup(weight).square()

    assert_same(differentiate(function, inputs), differentiate(function, converted(inputs)))


def test_no_ids_give_a_zero_gradient(device):
    lookup = partial(isograd.embedding, torch.zeros(2, 0, dtype=torch.int64, device=device))
    got = differentiate(lookup, random(torch.float32, device, weight=(5, 8)))
    assert got["out"].shape == (2, 0, 8) and not got["weight"].any()


def test_the_module_stands_in_for_pytorchs_under_autocast_too(device):
    theirs = torch.nn.Embedding(50, 8, padding_idx=0, device=device)
    ours = isograd.Embedding(50, 8, padding_idx=0, device=device)
    ours.load_state_dict(theirs.state_dict())
    ids = skewed_ids(4, 9).to(device)
    with torch.autocast(device, torch.bfloat16):
        outs = [module(ids) for module in (ours, theirs)]
    assert_same(*outs)
    torch.stack(outs).sum().backward()
    assert_same(ours.weight.grad, theirs.weight.grad)
