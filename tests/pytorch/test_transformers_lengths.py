"""Padding, packing and caches reach the library as lengths and ranges, and keep the bits."""

from contextlib import contextmanager

import isograd
import pytest
import torch
import transformers
from common import assert_same
from functorch.compile import make_boxed_func
from isograd.transformers_attention import attention_forward
from isograd.transformers_mask import make_mask
from models import TOKENS, make_model, token_ids
from torch._dynamo.backends.common import aot_autograd
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import masking_utils

PLACES = torch.arange(TOKENS)
INPUTS = {
    "plain": {},
    "right": {"attention_mask": torch.stack([PLACES < 23, PLACES < 40])},
    "left": {"attention_mask": torch.stack([PLACES >= 17, PLACES >= 0])},
    "holes": {"attention_mask": torch.stack([PLACES % 3 != 1, PLACES >= 2])},
    "packed": {"position_ids": PLACES[None] % 13},
    "packed and padded": {"position_ids": PLACES[None] % 13, "attention_mask": (PLACES < 30)[None]},
    "static": {"attention_mask": torch.stack([PLACES >= 17, PLACES >= 0])},
}


def run(model, name):
    inputs = {key: value.expand(2, -1).to(model.device) for key, value in INPUTS[name].items()}
    if name == "static":
        inputs["past_key_values"] = transformers.StaticCache(model.config, TOKENS + 3)
    with torch.no_grad():
        return model(token_ids(2, TOKENS).to(model.device), **inputs, use_cache=False).logits


def is_square(value):
    return torch.is_tensor(value) and value.shape[-2:] in ((TOKENS, TOKENS), (TOKENS, TOKENS + 3))


class Watcher(TorchDispatchMode):
    """Counts the ops that wait for the device, and the tensors with an element for each score."""

    waits = squares = 0

    def __torch_dispatch__(self, op, types, arguments=(), options=None):
        result = op(*arguments, **options or {})
        leaves_device = (
            op is torch.ops.aten._to_copy.default and arguments[0].is_cuda and result.is_cpu
        )
        waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(op.tags)
        self.waits += leaves_device or (bool(waits) and op is not torch.ops.aten.index.Tensor)
        self.squares += is_square(result) and result.untyped_storage().nbytes() > 8
        return result


@pytest.mark.parametrize("name", INPUTS)
def test_no_layer_waits_for_the_device_or_gets_a_square_mask(device, name):
    watchers = []
    for layers in (1, 3):
        model = make_model("llama", "isograd", device, num_hidden_layers=layers)
        with Watcher() as watcher:
            run(model, name)
        watchers.append(watcher)
    assert watchers[0].waits == watchers[1].waits and watchers[1].squares == 0


@pytest.mark.parametrize("name", INPUTS)
@pytest.mark.parametrize("family", ["llama", "mistral"])
def test_a_compiled_model_has_no_square_mask_and_the_same_results(device, family, name):
    torch.compiler.reset()
    values = []

    def note_values(graph, _):
        values.extend(node.meta.get("val") for node in graph.graph.nodes)
        return make_boxed_func(graph.forward)

    model = make_model(family, "isograd", device, num_hidden_layers=1)
    expected = run(model, name)
    model.compile(fullgraph=True, backend=aot_autograd(fw_compiler=note_values))
    torch.testing.assert_close(run(model, name), expected, rtol=1e-4, atol=1e-4)
    assert values and not any(map(is_square, values))


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize("after", [0, 5], ids=["left", "both sides"])
def test_left_padding_keeps_the_bits(device, dtype, after, compiled):
    def attend(q, k, v, used):
        mask = make_mask(1, *[q.shape[2]] * 2, attention_mask=used, dtype=dtype, device=device)
        return attention_forward(layer, q, k, v, mask)[0]

    def results(before, after):
        pads = (0, 0, before, after)
        padded = [torch.nn.functional.pad(x, pads, value=1) for x in leaves]
        used = torch.nn.functional.pad(torch.ones(1, 700, device=device), pads[2:]).bool()
        out = (run if before else attend)(*padded, used)[:, before : before + 700]
        return out, *torch.autograd.grad(out, leaves, torch.ones_like(out).cumsum(3) / 64)

    torch.compiler.reset()
    layer = torch.nn.Identity()
    leaves = [torch.randn(1, n, 700, 64).to(device, dtype).requires_grad_() for n in (2, 1, 1)]
    run = torch.compile(attend, fullgraph=True, backend="aot_eager") if compiled else attend
    # A graph has key ranges too, under which the heads of a group add up in another order.
    promised = 2 if compiled else 4
    assert_same(results(37, after)[:promised], results(0, 0)[:promised])


@contextmanager
def recorded_attention():
    """By layer, the new rows of Q, K and V of each call, and O, all seq-first."""
    calls = {}

    def record(module, query, key, value, mask, **options):
        out, _ = attention_forward(module, query, key, value, mask, **options)
        end = key.shape[2] if mask.band.filled is None else int(mask.band.filled)
        new = [x[:, :, end - query.shape[2] : end] for x in (key, value)]
        rows = [x.transpose(1, 2).clone() for x in (query, *new)]
        calls.setdefault(module, []).append((*rows, out))
        return out, None

    transformers.AttentionInterface.register("isograd", record)
    try:
        yield calls
    finally:
        isograd.register_transformers()


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("pads", [(0, 0), (0, 37)], ids=["flush", "left"])
@pytest.mark.parametrize("family", ["llama", "gemma2"])
def test_attention_in_generate_has_the_bits_of_training(device, dtype, family, pads, cache):
    # On a GPU the keys pass the end of a segment. The reference has none, and is slow.
    prompt, window = (2040, 300) if device == "cuda" else (60, 30)
    changes = {"sliding_window": window} if family == "gemma2" else {}
    model = make_model(family, "isograd", device, dtype, **changes)
    used = (torch.arange(prompt) >= torch.tensor(pads)[:, None]).long().to(device)
    options = {"max_new_tokens": 50, "cache_implementation": cache, "disable_compile": True}
    with recorded_attention() as calls:
        model.generate(token_ids(2, prompt).to(device), attention_mask=used, **options)
    assert len(calls) == 2
    for layer, steps in calls.items():
        q, k, v, out = (torch.cat(parts, 1) for parts in zip(*steps, strict=True))
        assert q.shape[1] == prompt + 49
        size = getattr(layer, "sliding_window", None)
        function = masking_utils.causal_mask_function
        function = masking_utils.sliding_window_causal_mask_function(size) if size else function
        options = {"scaling": layer.scaling, "softcap": getattr(layer, "attn_logit_softcapping", 0)}
        for row, pad in enumerate(pads):
            tokens = q.shape[1] - pad
            mask = make_mask(1, tokens, tokens, 0, 0, function, local_size=size, device=device)
            whole = [x[row : row + 1, pad:].transpose(1, 2).requires_grad_() for x in (q, k, v)]
            assert_same(out[row, pad:], attention_forward(layer, *whole, mask, **options)[0][0])


def test_generate_replays_its_graph_over_a_static_cache(gpu):
    def generate(attention, **options):
        model = make_model("llama", attention, gpu, num_hidden_layers=1)
        used = INPUTS["left"]["attention_mask"].long().to(gpu)
        options |= {"max_new_tokens": 8, "output_logits": True, "return_dict_in_generate": True}
        return model.generate(token_ids(2, TOKENS).to(gpu), attention_mask=used, **options).logits

    torch.compiler.reset()
    torch._dynamo.utils.counters.clear()
    got = generate("isograd", cache_implementation="static")
    torch.testing.assert_close(got, generate("eager"), rtol=1e-4, atol=1e-4)
    counters = torch._dynamo.utils.counters
    assert counters["stats"]["unique_graphs"] == 1 and not counters["inductor"]["cudagraph_skips"]
