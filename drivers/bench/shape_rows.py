"""The shapes of real models, and shapes drawn from a seed."""

import math
from collections.abc import Iterator
from random import Random
from typing import Any

from plan import Row

DIMS = (32, 40, 64, 72, 80, 96, 128, 160, 192, 256)
GQA_RATIOS = (1, 1, 2, 4, 7, 8)
# A drawn row counts if its best peer takes so long for both passes.
LEAST_US, MOST_US = 100, 50_000
# No peer is faster than these, so they bound a row's batch before anything runs.
FLOPS_A_US, BYTES_A_US = 8e8, 3e6
# In Q or K. The inputs, two sets of results and a peer's f32 gradients then fit in 80 GB.
MOST_ELEMENTS = 2**30


def make_row(b: int, queries: int, keys: int, h: int, hk: int, d: int, **options: Any) -> Row:
    mask = options.pop("mask", "none")
    scores = b * h * queries * keys / (2 if mask == "causal" else 1)
    flops = 2 * scores * (d + options.get("dv", d))
    if queries != keys:
        options |= {"q": queries, "cross": True}
    return Row((keys,) * b, flops, b, keys, h, hk, d, mask, "bf16", **options)


MODELS = {
    "ViT-B": make_row(256, 197, 197, 12, 12, 64),
    "BERT": make_row(256, 128, 128, 12, 12, 64),
    "BERT, padded": make_row(32, 512, 512, 12, 12, 64, padding=True),
    "Swin": make_row(4096, 49, 49, 3, 3, 32, bias=True),
    "Swin, large window": make_row(1024, 144, 144, 4, 4, 32, bias=True),
    "AlphaFold": make_row(256, 256, 256, 4, 4, 32, bias=True),
    "T5": make_row(32, 512, 512, 12, 12, 64, bias=True),
    "diffusion": make_row(8, 4096, 4096, 8, 8, 40),
    "diffusion, deep": make_row(8, 256, 256, 8, 8, 160),
    "DiT": make_row(32, 1024, 1024, 16, 16, 72),
    "text cross-attention": make_row(1, 16384, 77, 5, 5, 64),
    "Perceiver": make_row(8, 64, 16384, 8, 8, 64),
    "temporal": make_row(4096, 16, 16, 8, 8, 64),
    "one head": make_row(1, 16384, 16384, 1, 1, 64),
    "Llama, batch 1": make_row(1, 2048, 2048, 32, 8, 128, mask="causal"),
    "Gemma": make_row(1, 2048, 2048, 4, 1, 256, mask="causal"),
    "Gemma, long": make_row(1, 8192, 8192, 8, 1, 256, mask="causal"),
    "MLA": make_row(2, 4096, 4096, 16, 16, 192, mask="causal", dv=128),
}


def least_microseconds(row: Row) -> float:
    """Of both passes. They move each tensor, or its gradient, three times."""
    elements = 2 * row.b * row.d * ((row.q or row.s) * row.h + row.s * row.hk)
    flops = row.flops("forward") + row.flops("backward")
    return max(flops / FLOPS_A_US, 3 * 2 * elements / BYTES_A_US)


def most_elements(row: Row) -> int:
    """Of the row's largest tensor."""
    return row.b * row.d * max((row.q or row.s) * row.h, row.s * row.hk)


def drawn_rows(seed: int) -> Iterator[Row]:
    """An endless run of rows, which the seed alone decides."""
    random = Random(seed)

    def log_uniform(least: int, most: int) -> int:
        return int(math.exp(random.uniform(math.log(least), math.log(most + 1))))

    while True:
        queries = log_uniform(16, 32768)
        keys = queries if random.random() < 0.75 else log_uniform(16, 32768)
        d, hk, ratio = random.choice(DIMS), log_uniform(1, 32), random.choice(GQA_RATIOS)
        mask = "causal" if random.random() < 0.5 and keys == queries else "none"
        sizes = (queries, keys, hk * ratio, hk, d)
        one = make_row(1, *sizes, mask=mask)
        if most := min(int(MOST_US / least_microseconds(one)), MOST_ELEMENTS // most_elements(one)):
            yield make_row(log_uniform(1, most), *sizes, mask=mask)
