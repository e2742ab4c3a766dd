"""Models whose queries pick their keys."""

import copy
from functools import partial, wraps

import isograd
import pytest
import torch
import transformers
from common import assert_same
from isograd import attention_ops, transformers_latent
from models import TOKENS, WINDOW, assert_like_eager, make_model, token_ids, train_step
from sweep.verdicts import assert_verdicts
from test_transformers import DOCUMENTS, PADDINGS, compiled, one_by_one, positions_of
from transformers.models.deepseek_v32.modeling_deepseek_v32 import DeepseekV32Attention

PICKS = 7
# Eager's largest error in so few values is no steady bound, unless there are several losses.
SHORT, LOSSES = 256, 8
# Each token takes every expert, and the indexer has many heads, so that no choice rests on a tie.
COMMON = {
    "n_routed_experts": 4,
    "num_experts_per_tok": 4,
    "moe_intermediate_size": 16,
    "experts_implementation": "eager",
    "q_lora_rank": 16,
    "index_n_heads": 32,
    "index_head_dim": 64,
    "index_topk": PICKS,
}
LATENT = COMMON | {
    "num_key_value_heads": 4,
    "n_group": 1,
    "topk_group": 1,
    "first_k_dense_replace": 2,
    "kv_lora_rank": 32,
    "qk_nope_head_dim": 24,
    "qk_rope_head_dim": 16,
    "head_dim": 16,
    "v_head_dim": 20,
}
V4 = COMMON | {
    "num_hidden_layers": 3,
    "layer_types": [
        "compressed_sparse_attention",
        "heavily_compressed_attention",
        "sliding_attention",
    ],
    "mlp_layer_types": ["moe"] * 3,
    "compress_rates": {"compressed_sparse_attention": 2, "heavily_compressed_attention": 8},
    "num_attention_heads": 16,
    "num_key_value_heads": 1,
    "o_lora_rank": 16,
    "o_groups": 2,
    "sliding_window": WINDOW,
}
FAMILIES = {
    "deepseek_v32": LATENT,
    "glm_moe_dsa": LATENT | {"indexer_types": ["full", "shared"]},
    "deepseek_v4": V4,
}
HOPPER = {
    "num_attention_heads": 16,
    "num_key_value_heads": 16,
    "kv_lora_rank": 512,
    "qk_rope_head_dim": 64,
    "head_dim": 64,
}


@pytest.fixture
def calls(monkeypatch):
    """For each call of attention: K's heads and dim, the slots, and whether V lies in K."""
    found, run = [], attention_ops.run_forward

    def spy(*arguments):
        k = arguments[1]
        storage = attention_ops.Storage(*arguments[len(attention_ops.Problem._fields) :])
        slots = None if storage.key_ids is None else storage.key_ids.shape[3]
        found.append((k.shape[1], k.shape[3], slots, storage.v_in_k))
        return run(*arguments)

    monkeypatch.setattr(attention_ops, "run_forward", spy)
    return found


def step_with(padding, **more):
    used = None if PADDINGS[padding] is None else PADDINGS[padding].long()
    inputs = {"input_ids": token_ids(3, TOKENS), "attention_mask": used} | more
    return lambda model: learned(train_step(model, used, **inputs))


def learned(results):
    """The indexer gets no gradient, or in a compiled graph zeros."""
    return {name: got for name, got in results.items() if got is not None and got.any()}


def step_with_losses(padding):
    """A short gradient gets a row for each loss."""

    def step(model):
        runs = []
        for shift in range(LOSSES):
            model.zero_grad()
            runs.append(step_with(padding, label_shift=shift)(model))
        short = [name for name, got in runs[0].items() if got.numel() <= SHORT]
        return runs[0] | {name: torch.stack([run[name] for run in runs]) for name in short}

    return step


def check(family, device, step, dtype=torch.float32, **changes):
    changes = FAMILIES[family] | changes
    got = step(make_model(family, "isograd", device, dtype, **changes))
    assert_like_eager(got, family, dtype, step, **changes)


@pytest.mark.parametrize("padding", ["none", "right", "left", "holes"])
@pytest.mark.parametrize("family", ["deepseek_v32", "glm_moe_dsa"])
def test_a_latent_model_trains_on_its_latents(device, calls, family, padding):
    check(family, device, step_with(padding))
    assert calls == [(1, 48, PICKS, True)] * 2


@pytest.mark.parametrize("padding", ["none", "right", "left"])
def test_compressed_keys_are_listed(device, calls, padding):
    check("deepseek_v4", device, step_with_losses(padding))
    assert calls == [(1, 64, WINDOW + more, True) for more in (PICKS, TOKENS // 8, 0)] * LOSSES


def test_the_hopper_shape_in_bf16(device, calls):
    def pick(indexer, arguments, indices):
        """A rounding would change the indexer's own picks."""
        mask = arguments[3]
        scores = torch.rand(mask.shape, generator=torch.Generator().manual_seed(2))
        return (scores.to(mask.device) - 2 * (mask < 0)).topk(PICKS).indices.int()

    def step(model):
        for layer in model.model.layers:
            layer.self_attn.indexer.register_forward_hook(pick)
        return step_with("left")(model)

    check("deepseek_v32", device, step, torch.bfloat16, **HOPPER)
    assert calls == [(1, 576, PICKS, True)] * 2


def test_compressed_keys_in_the_hopper_shape(device, calls):
    """Every compressed key is picked, so a rounding changes no pick."""
    changes = {"head_dim": 512, "index_topk": TOKENS // 2}

    def step(model):
        """The gradient of a short vector is too few samples for a bound."""
        return {name: got for name, got in step_with("left")(model).items() if got.numel() > SHORT}

    check("deepseek_v4", device, step, torch.bfloat16, **changes)
    assert {call[:2] for call in calls} == {(1, 512)} and all(call[3] for call in calls)


def generate(model, **options):
    used = (torch.arange(15) >= torch.tensor([[0], [11]])).to(model.device)
    result = model.generate(
        token_ids(2, 15).to(model.device),
        attention_mask=used.long(),
        max_new_tokens=6,
        do_sample=False,
        disable_compile=True,
        output_logits=True,
        return_dict_in_generate=True,
        **options,
    )
    return torch.stack(result.logits), result.past_key_values


@pytest.mark.parametrize(
    ("family", "options"),
    [
        *((family, {}) for family in FAMILIES),
        ("deepseek_v32", {"cache_implementation": "static"}),
        ("glm_moe_dsa", {"cache_implementation": "static", "prefill_chunk_size": 8}),
        ("glm_moe_dsa", {"num_beams": 2}),
    ],
)
def test_generate_is_eagers(device, calls, family, options):
    ours, eager = (make_model(family, a, device, **FAMILIES[family]) for a in ("isograd", "eager"))
    logits, cache = generate(ours, **options)
    torch.testing.assert_close(logits, generate(eager, **options)[0], rtol=1e-4, atol=1e-4)
    assert calls and all(slots and v_in_k for *_, slots, v_in_k in calls)
    assert cache.layers[0].keys.shape[1] == 1


@pytest.mark.parametrize("family", FAMILIES)
def test_a_compiled_model_is_eagers(device, family):
    step, changes = step_with("left"), FAMILIES[family]
    # The eager experts loop over what the router picked, which no graph can.
    ours = make_model(
        family, "isograd", device, **changes | {"experts_implementation": "batched_mm"}
    )
    assert_like_eager(step(compiled(ours)), family, torch.float32, step, **changes)


def test_a_compiled_step_of_decoding_lists_its_keys(device):
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    ours, eager = (make_model("deepseek_v32", a, device, **LATENT) for a in ("isograd", "eager"))
    torch.compiler.reset()
    step = torch.compile(ours.forward, fullgraph=True, backend=backend)
    prefill = ours.forward
    ours.forward = wraps(prefill)(
        lambda **inputs: (step if inputs["input_ids"].shape[1] == 1 else prefill)(**inputs)
    )
    logits, expected = (generate(m, cache_implementation="static")[0] for m in (ours, eager))
    torch.testing.assert_close(logits, expected, rtol=1e-4, atol=1e-4)
    (graph,) = graphs
    ops = graph.graph.find_nodes(op="call_function", target=attention_ops.forward)
    assert len(ops) == 2 and all(op.args[-2] is not None and op.args[-1] is True for op in ops)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_changes_no_bit(device, reentrant):
    models = [make_model("deepseek_v32", "isograd", device, **LATENT).train() for _ in range(2)]
    models[0].gradient_checkpointing_enable({"use_reentrant": reentrant})
    assert_same(*map(step_with("left", use_cache=False), models))


def test_packed_documents_pick_their_own_keys(device, calls):
    inputs = {"input_ids": token_ids(2, TOKENS), "position_ids": positions_of(DOCUMENTS)}
    model = make_model("deepseek_v32", "isograd", device, **LATENT)
    got = learned(train_step(model, **inputs, use_cache=False))

    def alone(model):
        return learned(one_by_one(model, DOCUMENTS))

    assert_like_eager(got, "deepseek_v32", torch.float32, alone, **LATENT)
    assert calls == [(1, 48, PICKS, True)] * 2


@pytest.mark.parametrize(
    "more",
    [{"use_cache": True}, {"use_cache": False, "attention_mask": torch.ones(2, TOKENS).long()}],
    ids=["cache", "ones"],
)
@pytest.mark.parametrize("family", FAMILIES)
def test_documents_whose_picks_would_meet_are_refused(family, more):
    model = make_model(family, "isograd", **FAMILIES[family])
    remedy = "a row of its own" if family == "deepseek_v4" else "use_cache=False"
    with pytest.raises(NotImplementedError, match=f"its input is packed.*{remedy}"):
        model(token_ids(2, TOKENS), position_ids=positions_of(DOCUMENTS), **more)


def test_a_boolean_mask_that_compressed_keys_would_invert_is_refused():
    model = make_model("deepseek_v4", "isograd", **V4)
    causal = torch.ones(1, 1, TOKENS, TOKENS).tril().bool()
    with pytest.raises(NotImplementedError, match=r"DeepseekV4ForCausalLM.*0 and -inf"):
        model(token_ids(1, TOKENS), attention_mask=causal)


class Adapted(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x.tanh())


@pytest.mark.parametrize(
    "adapt",
    [
        lambda linear: setattr(linear, "__class__", Adapted),
        lambda linear: linear.register_forward_hook(lambda _, inputs, out: out.tanh()),
        lambda linear: setattr(linear, "forward", lambda x: x.tanh() @ linear.weight.T),
    ],
    ids=["class", "hook", "forward"],
)
def test_an_adapted_expansion_is_not_skipped(device, calls, adapt):
    def step(model):
        adapt(model.model.layers[0].self_attn.kv_b_proj)
        return step_with("left")(model)

    check("deepseek_v32", device, step)
    assert calls == [(4, 40, None, False), (1, 48, PICKS, True)]


@pytest.mark.parametrize("family", ["deepseek_v32", "deepseek_v4"])
def test_a_callers_additive_mask_stays_a_bias(device, calls, family):
    bias = torch.randn(3, 1, TOKENS, TOKENS) + torch.full((TOKENS, TOKENS), -torch.inf).triu(1)

    def step(model):
        return step_with("none", attention_mask=bias.to(model.dtype))(model)

    check(family, device, step)
    assert all(slots is None for *_, slots, _ in calls)


def test_dropout_takes_the_dense_way(device, calls):
    model = make_model("deepseek_v32", "isograd", device, **LATENT, attention_dropout=0.5).train()
    assert step_with("none")(model)["logits"].isfinite().all()
    assert calls == [(1, 48, None, False)] * 2


def test_a_routed_model_and_its_copy_go_back_to_eager(device, calls):
    model = make_model("deepseek_v32", "eager", device, **LATENT)
    expected, cache = generate(model)
    with isograd.route(model, devices=[device]):
        logits, _ = generate(copy.deepcopy(model))
    torch.testing.assert_close(logits, expected, rtol=1e-4, atol=1e-4)
    assert {heads for heads, *_ in calls} == {1} and cache.layers[0].keys.shape[1] == 4
    assert_same(generate(model)[0], expected)


class Reordered(DeepseekV32Attention):
    def expand_kv(self, latents, rotary):
        keys, values = DeepseekV32Attention.expand_kv(self, latents, rotary)
        return keys, values.flip(-1)


class Scaled(DeepseekV32Attention):
    def forward(self, attend, query, latents, rotary, mask):
        keys, values = self.expand_kv(latents, rotary)
        keys = keys * 2
        return attend(self, query, keys, values, mask)


@pytest.mark.parametrize("kind", [Reordered, Scaled])
def test_a_layer_that_does_more_with_its_latents_keeps_its_expansion(kind):
    config = make_model("deepseek_v32", "isograd", **LATENT).config
    transformers_latent.admit(kind)
    assert not transformers_latent.keeps_latents(kind(config, 0))


def test_continuous_batching_is_refused():
    model = make_model("deepseek_v32", "isograd", **LATENT)
    run = partial(model.init_continuous_batching, transformers.GenerationConfig(max_new_tokens=2))
    with pytest.raises(NotImplementedError, match=r"DeepseekV32ForCausalLM.*Call generate"):
        run()


@pytest.mark.parametrize("name", ["DeepseekV32", "GlmMoeDsa", "HYV4", "AXK2"])
def test_the_sweep_finds_them_right(device, calls, name):
    runs = ("plain", "left", "right", "packed_positions", "packed_offsets", "dynamic", "static")
    assert_verdicts(f"{name}ForCausalLM", device, **dict.fromkeys(runs, "match"))
    assert all(slots for *_, slots, _ in calls)
