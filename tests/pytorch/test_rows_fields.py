"""Scatter-add and gather of the C interface against PyTorch in f64, for each type and option."""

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


def run(library, name, tensors, options):
    flags = {name: name in options for name in ("mean", "overwrite", "has_padding_id")}
    views = {name: binding.view(tensor) for name, tensor in tensors.items()}
    rows = binding.Rows(**views, **flags, padding_id=PADDING)
    binding.Call(library, name, tensors["table"].device.type, rows)()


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
