"""The timing method of timing.c, for any call that enqueues on PyTorch's current stream."""

import math
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

FLUSH_BYTES = 256 << 20
WARM_UPS = 2
LEADS = (64, 256, 768)
SLOW_MS = 15
SLOW_REPEATS = 3


class Timer:
    """Times calls on the GPU alone."""

    def __init__(self, repeats: int, rest_ms: int, sustain: float = 0) -> None:
        self._repeats = repeats
        self._rest_ms = rest_ms
        self._sustain = sustain
        self._flush_l2 = torch.empty(FLUSH_BYTES // 4, dtype=torch.int32, device="cuda").zero_

    def microseconds(self, call: Callable[[], object], *, may_wait: bool = False) -> float:
        """Return the median time of a call. With `may_wait`, it may synchronise with the host."""
        torch.cuda.synchronize()
        before = time.perf_counter()
        call()
        torch.cuda.synchronize()
        slow = time.perf_counter() - before > SLOW_MS / 1000
        repeats = min(self._repeats, SLOW_REPEATS) if slow else self._repeats
        for lead in LEADS:
            torch.cuda.synchronize()
            time.sleep(self._rest_ms / 1000)
            times, ahead = self._burst(call, lead, 0 if slow else WARM_UPS, repeats)
            if ahead or may_wait:
                median = statistics.median(times)
                return self._sustained(call, median) if self._sustain else median
        raise TimeoutError("the host could not stay ahead of the GPU")

    def _sustained(self, call: Callable[[], object], about_us: float) -> float:
        """Return the mean time of unbroken calls, with no flush. The host's time counts too."""
        count = math.ceil(self._sustain * 1e6 / about_us)
        before = time.perf_counter()
        for _ in range(count):
            call()
        torch.cuda.synchronize()
        return (time.perf_counter() - before) * 1e6 / count

    def _burst(
        self, call: Callable[[], object], lead: int, warm_ups: int, repeats: int
    ) -> tuple[list[float], bool]:
        """Return the times, and whether each call was enqueued whole before the GPU reached it."""
        event: Any = torch.cuda.Event
        spans = [(event(enable_timing=True), event(enable_timing=True)) for _ in range(repeats)]
        for _ in range(lead):
            self._flush_l2()
        for _ in range(warm_ups):
            call()
        ahead = True
        for start, end in spans:
            self._flush_l2()
            start.record()
            call()
            end.record()
            ahead &= not start.query()
        torch.cuda.synchronize()
        return [start.elapsed_time(end) * 1000 for start, end in spans], ahead
