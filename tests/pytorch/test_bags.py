from functools import partial

import isograd
import pytest
import torch
from common import assert_follows, assert_same, differentiate, random
from torch.nn.functional import embedding_bag

OFFSETS = torch.tensor([0, 0, 3, 150, 151, 300])
CALLS = {
    "mean": {"offsets": OFFSETS},
    "sum": {"offsets": OFFSETS, "mode": "sum"},
    "last offset": {"offsets": OFFSETS, "include_last_offset": True},
    "padding": {"offsets": OFFSETS, "padding_idx": -50},
    "rows": {},
    "weighted": {"offsets": OFFSETS, "mode": "sum", "padding_idx": 1},
    "weighted rows": {"mode": "sum"},
}


@pytest.mark.parametrize("name", CALLS)
def test_embedding_bag_follows_pytorchs(device, dtype, name):
    shape = (20, 15) if "rows" in name else (300,)
    ids, options = (50 ** torch.rand(shape)).long() - 1, CALLS[name]
    moved = {key: x.to(device) if torch.is_tensor(x) else x for key, x in options.items()}
    shapes = {"weight": (50, 37)} | ({"per_sample_weights": shape} if "weighted" in name else {})
    ours = partial(isograd.embedding_bag, ids.to(device), **moved)
    assert_follows(ours, partial(embedding_bag, ids, **options), random(dtype, device, **shapes))


def test_the_module_stands_in_for_pytorchs(device):
    options = {"mode": "sum", "padding_idx": 0, "include_last_offset": True, "device": device}
    theirs, ours = (
        kind(50, 8, **options) for kind in (torch.nn.EmbeddingBag, isograd.EmbeddingBag)
    )
    ours.load_state_dict(theirs.state_dict())
    arguments = [x.to(device) for x in (torch.randint(50, (300,)), OFFSETS, torch.rand(300))]
    torch.testing.assert_close(ours(*arguments), theirs(*arguments))


def test_moe_combine_follows_the_formula_and_skips_dropped_choices(device, dtype):
    slots = torch.randperm(96).view(2, 12, 4)
    slots[0, 0], slots[1, :, 2] = -1, -1

    def formula(outputs, weights):
        return (outputs[slots] * (weights * (slots >= 0))[..., None]).sum(2)

    def ours(outputs, weights):
        return isograd.moe_combine(outputs, slots.to(device), weights)

    inputs = random(dtype, device, outputs=(96, 40), weights=(2, 12, 4))
    assert_follows(ours, formula, inputs)
    torch.compiler.reset()
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    assert_same(differentiate(compiled, inputs), differentiate(ours, inputs))


def test_second_derivatives_match_finite_differences():
    ids, offsets = torch.tensor([0, 2, 2, 1, 3, 2]), torch.tensor([0, 4, 4])

    def bags(table, weights):
        return isograd.embedding_bag(ids, table, offsets, per_sample_weights=weights).square()

    inputs = tuple(random(torch.float64, table=(4, 3), weights=6).values())
    assert torch.autograd.gradgradcheck(bags, inputs)


def test_the_embeddings_second_derivative_is_pytorchs():
    def penalty(embed, table):
        out = embed(torch.tensor([0, 2, 2, 1]), table, padding_idx=1)
        return torch.autograd.grad(out.pow(3).sum(), table, create_graph=True)[0]

    inputs = random(torch.float64, table=(4, 3))
    embeds = (isograd.embedding, torch.nn.functional.embedding)
    torch.testing.assert_close(*(differentiate(partial(penalty, f), inputs) for f in embeds))


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"mode": "max"}, NotImplementedError, "mode is 'max'"),
        ({"mode": "add"}, ValueError, "mode is 'add'"),
        ({"offsets": None}, ValueError, "input has 1 axes"),
        ({"offsets": torch.tensor([2, 1])}, IndexError, "an offset is negative, decreases"),
        ({"input": torch.tensor([0, 5, 1])}, IndexError, "outside the embedding's 5 rows"),
        ({"per_sample_weights": torch.ones(2)}, ValueError, r"is \(2,\); expected \(3,\)"),
    ],
)
def test_a_bad_call_is_named(options, error, words):
    good = {"input": torch.arange(3), "weight": torch.zeros(5, 8), "offsets": torch.arange(2)}
    with pytest.raises(error, match=words):
        isograd.embedding_bag(**good | options)
