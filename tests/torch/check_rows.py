"""Compare scatter-add and gather with PyTorch in f64, for each pair of types and each option.

python3 tests/torch/check_rows.py build/cuda/libisograd.so
"""

import argparse
import sys
from itertools import product
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "drivers" / "bench"))

import binding

ROWS, COUNT, PADDING = 3000, 40000, 1
FLOATS = (torch.float32, torch.float16, torch.bfloat16)
OPTIONS = ("weights", "mean", "overwrite", "has_padding_id", "by_element", "i32", "odd_width")


def make_inputs(table_type, values_type, options):
    width = 37 if "odd_width" in options else 64
    shape = (COUNT, width) if "by_element" in options else (COUNT,)
    ids = (ROWS ** torch.rand(shape, device="cuda")).long() - 1  # low rows are hot
    return {
        "table": torch.randn(ROWS, width, dtype=table_type, device="cuda"),
        "ids": ids.int() if "i32" in options else ids,
        "values": torch.randn(COUNT, width, dtype=values_type, device="cuda"),
    } | ({"weights": torch.randn(COUNT, device="cuda")} if "weights" in options else {})


def run(library, name, tensors, options):
    flags = {name: name in options for name in ("mean", "overwrite", "has_padding_id")}
    views = {name: binding.view(tensor) for name, tensor in tensors.items()}
    binding.Call(library, name, "cuda", binding.Rows(**views, **flags, padding_id=PADDING))()


def scatter_in_f64(table, ids, terms, options):
    used = ids != PADDING if "has_padding_id" in options else torch.ones_like(ids)
    zeros = torch.zeros_like(table)
    sums = zeros.scatter_add(0, ids, terms * used)
    if "mean" in options:
        sums /= zeros.scatter_add(0, ids, used.double()).clamp(min=1)
    return sums if "overwrite" in options else table + sums


def is_close(got, exact, absolute_terms):
    """One rounding, and 8 epsilons of f32 for the sum."""
    number = torch.finfo(got.dtype)
    rounding = exact.abs().clamp(min=number.tiny) * number.eps / 2
    return ((got - exact).abs() <= rounding + 2**-20 * absolute_terms).all().item()


def check(library, table_type, values_type, options):
    tensors = make_inputs(table_type, values_type, options)
    table, values = tensors["table"], tensors["values"]
    ids = tensors["ids"].long().view(COUNT, -1).expand(values.shape)
    weights = tensors["weights"].double()[:, None] if "weights" in options else 1
    before, terms = table.double(), values.double() * weights
    run(library, "ig_scatter_add", tensors, options)
    exact = scatter_in_f64(before, ids, terms, options)
    scattered = is_close(table, exact, scatter_in_f64(before.abs(), ids, terms.abs(), options))
    run(library, "ig_gather", tensors, options)
    exact = table.double().gather(0, ids) * weights
    return scattered and is_close(values, exact, exact.abs())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    library = binding.load(parser.parse_args().library)
    torch.manual_seed(0)
    cases = list(product(FLOATS, FLOATS, [(), *((name,) for name in OPTIONS), OPTIONS]))
    failures = [case for case in cases if not check(library, *case)]
    for case in failures:
        print("FAILED", *case)
    print(f"{len(cases) - len(failures)} passed, {len(failures)} failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
