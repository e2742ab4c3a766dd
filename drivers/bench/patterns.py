"""The masks of the rows with a `pattern`."""

import ctypes
import math

import binding
import torch
from plan import Row

RANDOM_KEYS = 512


class Pattern:
    """A mask for all heads: `visible`, [queries, keys], and unless it is random its `ranges`."""

    def __init__(self, row: Row, library: ctypes.CDLL, device: str) -> None:
        tokens = torch.arange(row.s, device=device)
        self.ranges: torch.Tensor | None = None
        if row.pattern == "random":
            generator = torch.Generator(device).manual_seed(0)
            draws = torch.rand((row.s, row.s), device=device, generator=generator)
            causal = tokens[:, None] >= tokens
            chosen = draws.masked_fill(~causal, -1).topk(min(RANDOM_KEYS, row.s)).indices
            self.visible = torch.zeros_like(causal).scatter(1, chosen, True) & causal
        else:
            self.ranges = binding.key_ranges(library, row.maker, row.offsets, row.values).to(device)
            begin, end = self.ranges[0, 0].unbind(-1)
            self.visible = (tokens[:, None] >= begin) & (tokens[:, None] < end)

    def fields(self, spelling: str, dtype: torch.dtype) -> dict[str, torch.Tensor | None]:
        """Return the tensor that spells it to isograd, by its field."""
        visible = self.visible[None, None]
        if spelling == "booleans":
            return {"block_mask": visible.view(torch.uint8)}
        if spelling == "bias":
            return {"bias": torch.zeros_like(visible, dtype=dtype).masked_fill(~visible, -math.inf)}
        return {"key_ranges": self.ranges}
