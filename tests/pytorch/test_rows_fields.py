"""The calls on rows of the C interface against PyTorch in f64, for each type and option."""

import binding
import pytest
import torch

from support import judge

ROWS, COUNT, PADDING = 3000, 40000, 1
FLOATS = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
OPTIONS = ("weights", "mean", "overwrite", "has_padding_id", "by_element", "i32", "odd_width")
MIXES = {"plain": (), **{name: (name,) for name in OPTIONS}, "everything": OPTIONS}


def make_inputs(device, table_type, values_type, options):
    width = 37 if "odd_width" in options else 64
    shape = (COUNT, width) if "by_element" in options else (COUNT,)
    ids = (ROWS ** torch.rand(shape, device=device)).long() - 1  # low rows are hot
    return {
        "table": torch.randn(ROWS, width, dtype=table_type, device=device),
        "ids": ids.int() if "i32" in options else ids,
        "values": torch.randn(COUNT, width, dtype=values_type, device=device),
    } | ({"weights": torch.randn(COUNT, device=device)} if "weights" in options else {})


def run(library, name, tensors, options, *outputs):
    flags = {name: name in options for name in ("mean", "overwrite", "has_padding_id", "bag_mean")}
    views = {name: binding.view(tensor) for name, tensor in tensors.items()}
    rows = binding.Rows(**views, **flags, padding_id=PADDING)
    binding.Call(library, name, tensors["table"].device.type, rows, *outputs)()


def scatter_in_f64(table, ids, terms, options):
    used = ids != PADDING if "has_padding_id" in options else torch.ones_like(ids)
    zeros = torch.zeros_like(table)
    sums = zeros.scatter_add(0, ids, terms * used)
    if "mean" in options:
        sums /= zeros.scatter_add(0, ids, used.double()).clamp(min=1)
    return sums if "overwrite" in options else table + sums


@pytest.mark.parametrize("options", MIXES.values(), ids=MIXES)
@pytest.mark.parametrize("values_type", FLOATS.values(), ids=FLOATS)
@pytest.mark.parametrize("table_type", FLOATS.values(), ids=FLOATS)
def test_each_element_is_rounded_once(library, device, table_type, values_type, options):
    tensors = make_inputs(device, table_type, values_type, options)
    table, values = tensors["table"], tensors["values"]
    ids = tensors["ids"].long().view(COUNT, -1).expand(values.shape)
    weights = tensors["weights"].double()[:, None] if "weights" in options else 1
    before, terms = table.double(), values.double() * weights
    run(library, "ig_scatter_add", tensors, options)
    exact = scatter_in_f64(before, ids, terms, options)
    absolute_terms = scatter_in_f64(before.abs(), ids, terms.abs(), options)
    judge.require_rounded_once("table", table, exact, absolute_terms)
    run(library, "ig_gather", tensors, options)
    exact = table.double().gather(0, ids) * weights
    judge.require_rounded_once("values", values, exact, exact.abs())


BAG_OPTIONS = ("weights", "bag_mean", "has_padding_id", "i32", "odd_width", "few")
BAG_MIXES = {"plain": (), **{name: (name,) for name in BAG_OPTIONS}, "everything": BAG_OPTIONS}


def bags_in_f64(tensors, options, sign=lambda tensor: tensor):
    """The three results by embedding_bag, which has no weighted mean of its own."""
    ids, offsets = tensors["ids"].long(), tensors["offsets"].long()
    table = sign(tensors["table"].double()).requires_grad_()
    weights = sign(tensors.get("weights", torch.ones_like(ids)).double()).requires_grad_()
    padding = PADDING if "has_padding_id" in options else None

    def summed(rows, factors):
        named = {"per_sample_weights": factors, "include_last_offset": True, "padding_idx": padding}
        return torch.nn.functional.embedding_bag(ids, rows, offsets, mode="sum", **named)

    out = summed(table, weights)
    if "bag_mean" in options:
        out = out / summed(torch.ones_like(table[:, :1]), None).clamp(min=1)
    return out.detach(), *torch.autograd.grad(
        out, (table, weights), sign(tensors["values"].double())
    )


@pytest.mark.parametrize("options", BAG_MIXES.values(), ids=BAG_MIXES)
@pytest.mark.parametrize("values_type", FLOATS.values(), ids=FLOATS)
@pytest.mark.parametrize("table_type", FLOATS.values(), ids=FLOATS)
def test_bags_match_embedding_bag(library, device, table_type, values_type, options):
    tensors = make_inputs(device, table_type, values_type, options)
    count, bags = 5000 if "few" in options else COUNT, 300
    lists = {name: tensors[name][:count] for name in ("ids", "weights") if name in tensors}
    # The first bags are empty or short, and the last are long.
    ends = (count ** torch.rand(bags, device=device)).sort().values.to(tensors["ids"].dtype)
    ends[-1] = count
    offsets = torch.nn.functional.pad(ends, (1, 0))
    tensors |= {**lists, "values": tensors["values"][:bags], "offsets": offsets}
    exact, terms = bags_in_f64(tensors, options), bags_in_f64(tensors, options, torch.abs)

    out, d_table = torch.empty_like(tensors["values"]), torch.empty_like(tensors["table"])
    dots = torch.empty(count, device=device)
    run(library, "ig_gather", tensors | {"values": out}, options)
    run(library, "ig_scatter_add", tensors | {"table": d_table}, (*options, "overwrite"))
    run(library, "ig_gather_dot", tensors, options, binding.view(dots))
    for index, (name, got) in enumerate({"values": out, "table": d_table, "dots": dots}.items()):
        judge.require_rounded_once(name, got, exact[index], terms[index])
