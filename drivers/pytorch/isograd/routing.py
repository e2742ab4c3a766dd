"""One call that routes a program's attention, embeddings and indexed sums to isograd."""

import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial

import torch
from torch._functorch import config as autograd_config

from . import routing_kernels, routing_layers

_CACHE_TAG = "+isograd"


class Routing:
    """What `route` returns. It is in force until `close`, or until its `with` block ends.

    `taken` names what isograd has run or compiled so far, and `left` gives the reason for each
    thing that it could not take over. Printing it shows both.
    """

    def __init__(self, devices: set[str]) -> None:
        self.devices = devices
        self.taken: set[str] = set()
        self.left: dict[str, str] = {}
        self._undo = ExitStack()

    def __enter__(self) -> "Routing":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._undo.close()

    def __str__(self) -> str:
        lines = [f"isograd took over: {', '.join(sorted(self.taken)) or 'nothing yet'}"]
        return "\n".join(lines + [f"It left {name}: {why}" for name, why in self.left.items()])

    def _note(self, name: str, reason: str | None) -> None:
        if reason is None:
            self.taken.add(name)
        elif name not in self.left:
            self.left[name] = reason
            warnings.warn(f"isograd: could not take over {name}: {reason}", stacklevel=2)


class _Dispatcher:
    """The stand-ins of the process, which all open routings share."""

    def __init__(self) -> None:
        self.routings: list[Routing] = []
        self._uninstall: dict[str, Callable[[], None]] = {}
        self._frames_when_routed = 0
        self._cached_autograd = True

    def add(self, routing: Routing) -> None:
        if not self.routings:
            self._drop_unrouted_graphs()
            # A backward from this cache is never traced, so what it left would go unreported.
            self._cached_autograd = autograd_config.enable_autograd_cache
            autograd_config.enable_autograd_cache = False
        self.routings.append(routing)
        self._update()

    def remove(self, routing: Routing) -> None:
        self.routings.remove(routing)
        if not self.routings:
            autograd_config.enable_autograd_cache = self._cached_autograd
        self._frames_when_routed = _compiled_frames()
        self._update()

    def _drop_unrouted_graphs(self) -> None:
        """The compiler has no guard that would notice the stand-ins."""
        if _compiled_frames() not in (0, self._frames_when_routed):
            warnings.warn(
                "isograd: graphs that were compiled before route() will be compiled again",
                stacklevel=4,
            )
            torch.compiler.reset()

    def _update(self) -> None:
        devices = {device for routing in self.routings for device in routing.devices}
        for device in self._uninstall.keys() - devices:
            self._uninstall.pop(device)()
        for device in devices - self._uninstall.keys():
            self._uninstall[device] = routing_kernels.install(device, partial(self._note, device))
        # The compiler's caches on disk know a graph by the ops that it has before they are routed.
        config = torch.compiler.config
        tag = config.cache_key_tag.partition(_CACHE_TAG)[0]
        config.cache_key_tag = tag + "".join(_CACHE_TAG + device for device in sorted(devices))

    def _note(self, device: str, name: str, reason: str | None) -> None:
        for routing in self.routings:
            if device in routing.devices:
                routing._note(name, reason)


_DISPATCHER = _Dispatcher()


def _compiled_frames() -> int:
    return getattr(sys.modules.get("torch._dynamo.convert_frame"), "FRAME_COUNTER", 0)


def route(model: torch.nn.Module | None = None, *, devices: Sequence[str] | None = None) -> Routing:
    """Run PyTorch's attention, embedding gradients and indexed sums on isograd, compiled or not.

    It holds for the whole process from now on, or as a context manager for its block, which then
    has to hold the backward too. Any transformers model in `model` takes isograd as its attention.
    Whatever cannot be taken over runs as before, with a warning.

    `devices` are kinds of device. The default is "cuda", or "cpu" if there is no GPU, and that of
    the model's parameters.
    """
    if devices is None:
        kinds = {"cuda" if torch.cuda.is_available() else "cpu"}
        if model is not None and any(parameter.is_cpu for parameter in model.parameters()):
            kinds.add("cpu")
    else:
        kinds = {devices} if isinstance(devices, str) else set(devices)
    if not kinds <= {"cpu", "cuda"}:
        raise ValueError(f"isograd: devices is {devices!r}; expected 'cuda', 'cpu' or both")
    routing = Routing(kinds)
    with ExitStack() as on_failure:
        on_failure.callback(routing.close)
        _DISPATCHER.add(routing)
        routing._undo.callback(_DISPATCHER.remove, routing)
        if model is not None:
            for name, reason in routing_layers.take_over(model, routing._undo):
                routing._note(name, reason)
        on_failure.pop_all()
    return routing
