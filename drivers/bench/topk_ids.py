"""The key ids of the top-k benchmark. Each query takes the keys that it scores highest."""

import math
from collections.abc import Iterator

import torch
from topk_rows import Row

# Scores are made for so many queries at a time, which is also how long an indexer's topic lasts.
CHUNK = 1024
MOST_RECENT_KEYS = 128
QUERY_NOISE = 0.2
REPEAT_EVERY = 4


def _random_scores(row: Row, generator: torch.Generator) -> Iterator[torch.Tensor]:
    queries = row.b * (row.q or row.s)
    for first in range(0, queries, CHUNK):
        shape = (min(CHUNK, queries - first), row.s)
        yield torch.rand(shape, device=generator.device, generator=generator)


def _indexer_scores(row: Row, generator: torch.Generator) -> Iterator[torch.Tensor]:
    """A key has a lasting weight, one in a topic that drifts, and a little noise for each query."""

    def normal(*shape: int) -> torch.Tensor:
        return torch.randn(shape, device=generator.device, generator=generator)

    keys = torch.arange(row.s, device=generator.device)
    recent = min(MOST_RECENT_KEYS, row.slots // 4)
    lasting, topic = normal(row.s), normal(row.s)
    for queries in keys[:, None].split(CHUNK):
        angle = queries % CHUNK * (math.pi / 2 / CHUNK)
        old_topic, topic = topic, normal(row.s)
        scores = lasting + angle.cos() * old_topic + angle.sin() * topic
        scores += QUERY_NOISE * normal(*scores.shape)
        scores.masked_fill_((keys > queries - recent) | (keys == 0), math.inf)
        yield scores.masked_fill_(keys > queries, -math.inf)


def make_ids(row: Row, generator: torch.Generator) -> torch.Tensor:
    """Return [b, queries, 1, slots] on the generator's device. Empty slots come last."""
    scores_of = _indexer_scores if row.ids == "indexer" else _random_scores
    chunks = []
    for scores in scores_of(row, generator):
        best, ids = scores.topk(row.slots)
        chunks.append(ids.int().masked_fill_(best == -math.inf, -1))
    ids = torch.cat(chunks).view(row.b, -1, 1, row.slots)
    if row.ids == "repeated":
        ids[..., ::REPEAT_EVERY] = 0
    return ids
