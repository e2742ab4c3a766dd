"""A model that reads its mask finds eager's, and one that only hands it on never pays for that."""

from functools import partial

import pytest
import torch
import transformers
from common import assert_same
from functorch.compile import make_boxed_func
from isograd.transformers_attention import attention_forward
from isograd.transformers_mask import Band, make_mask
from models import SIZES, TOKENS, assert_like_eager, make_model, token_ids, train_step
from sweep.verdicts import assert_verdicts
from torch._dynamo.backends.common import aot_autograd
from transformers import masking_utils

PLACES = torch.arange(TOKENS)
USED = torch.stack([PLACES >= 17, PLACES < 23, PLACES % 20 > 14]).long()
STEP = partial(train_step, used=USED, input_ids=token_ids(3, TOKENS), attention_mask=USED)
KINDS = {
    "causal": (masking_utils.causal_mask_function, {}),
    "window": (masking_utils.sliding_window_causal_mask_function(4), {"local_size": 4}),
    "both ways": (masking_utils.bidirectional_mask_function, {"local_size": 4}),
    "window both ways": (
        masking_utils.sliding_window_bidirectional_mask_function(4),
        {"local_size": 4, "allow_is_bidirectional_skip": True},
    ),
    "unknown": (lambda batch, head, query, key: (query + key) % 3 == 0, {}),
}


def both_masks(device, kind="causal", queries=TOKENS):
    function, options = KINDS[kind]
    sizes = (3, queries, TOKENS, TOKENS - queries, 0, function, USED.bool().to(device))
    eagers = masking_utils.eager_mask(*sizes, device=device, **options)
    return make_mask(*sizes, device=device, **options), eagers


def attend(mask, queries=TOKENS, keys=TOKENS):
    torch.manual_seed(0)
    q, k, v = (torch.randn(3, 2, n, 16).to(mask.device) for n in (queries, keys, keys))
    return attention_forward(torch.nn.Identity(), q, k, v, mask)[0], (q, k, v)


@pytest.mark.parametrize("queries", [1, 7, TOKENS])
@pytest.mark.parametrize("kind", KINDS)
def test_a_mask_is_eagers_whether_it_is_read_or_handed_on(device, kind, queries):
    ours, eagers = both_masks(device, kind, queries)
    out, (q, k, v) = attend(ours, queries)
    assert ours.written is None
    torch.testing.assert_close(out.transpose(1, 2), (q @ k.mT / 4 + eagers).softmax(-1) @ v)
    assert_same(torch.cat([ours, ours[:, :, :1] + 0], 2), torch.cat([eagers, eagers[:, :, :1]], 2))


def test_a_change_through_a_view_reaches_attention(device):
    ours, eagers = both_masks(device)
    for mask in (ours, eagers):
        mask[:, 0].add_(PLACES.to(device) / 8)
    assert_same(attend(ours)[0], attend(eagers)[0])


def test_a_cast_keeps_the_description(device):
    ours, _ = both_masks(device)
    cast = ours.to(torch.bfloat16).detach()
    assert torch.is_floating_point(cast) and cast.dtype == torch.bfloat16
    assert_same(attend(cast)[0], attend(ours)[0])
    assert cast.written is None and ours.written is None


def test_keys_that_the_mask_does_not_cover_are_refused(device):
    with pytest.raises(NotImplementedError, match=r"Identity: its mask.*does not fit.*eager"):
        attend(both_masks(device)[0], keys=TOKENS + 3)


def test_keys_appended_after_the_mask_is_made_see_no_future(device):
    changes = {
        "layer_types": ["compressed_sparse_attention", "heavily_compressed_attention"],
        "compress_rates": {"compressed_sparse_attention": 4, "heavily_compressed_attention": 8},
        "num_key_value_heads": 1,
        "n_routed_experts": 4,
        "num_experts_per_tok": 4,
        "moe_intermediate_size": 16,
        "q_lora_rank": 16,
        "o_lora_rank": 16,
        "o_groups": 2,
        "index_n_heads": 2,
        "sliding_window": 9,
        "experts_implementation": "eager",
    }
    ids = token_ids(2, TOKENS).to(device)
    ours, eager = (make_model("deepseek_v4", a, device, **changes) for a in ("isograd", "eager"))
    with torch.no_grad():
        logits = ours(ids).logits
        torch.testing.assert_close(logits, eager(ids).logits, rtol=1e-4, atol=1e-4)
        other_end = ours(torch.cat([ids[:, :20], ids[:, 20:].flip(1)], 1)).logits
    torch.testing.assert_close(other_end[:, :20], logits[:, :20], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "name",
    [
        "DeepseekV4ForCausalLM",  # extends its mask
        "DogeForCausalLM",  # merges it with a learned one
        "T5Gemma2ForConditionalGeneration",  # joins two
        "ModernBertForSequenceClassification",  # pools a padded token
    ],
)
def test_a_model_that_reads_its_mask_or_its_padding_is_eagers(device, name):
    assert_verdicts(name, device, plain="match", left="match", right="match")


def test_a_causal_layer_that_eager_leaves_unmasked_is_refused(device):
    assert_verdicts("MoshiModel", device, plain="refused", left="match")


@torch.no_grad()
def test_a_layer_with_no_mask_and_no_word_on_causality_sees_every_key(device):
    def cross_attend(attention):
        torch.manual_seed(0)
        config = transformers.models.mllama.configuration_mllama.MllamaTextConfig(
            **SIZES | {"bos_token_id": 1}, cross_attention_layers=[1]
        )
        model = transformers.MllamaTextModel._from_config(config, attn_implementation=attention)
        text, image = torch.randn(2, 1, 6, 64).to(device)
        return model.to(device).layers[1].cross_attn(text, image)[0]

    torch.testing.assert_close(cross_attend("isograd"), cross_attend("eager"), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["Gemma3Model", "PaliGemmaModel", "Qwen2VLModel"])
def test_text_around_an_image_is_eagers(device, name):
    assert_verdicts(name, device, image="match")


@pytest.fixture
def never_written(monkeypatch):
    def additive(*_):
        raise AssertionError("a mask was written out")

    monkeypatch.setattr(Band, "additive", additive)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_writes_no_mask(device, never_written, reentrant):
    changes = {"attn_pdrop": 0.0, "resid_pdrop": 0.0, "embd_pdrop": 0.0}
    model = make_model("gpt2", "isograd", device, **changes)
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    assert_like_eager(STEP(model), "gpt2", torch.float32, STEP, **changes)


@pytest.mark.parametrize("how", ["whole", "checkpointed", "layers", "broken"])
def test_compiling_writes_no_mask(device, never_written, how):
    torch.compiler.reset()
    model = make_model("mistral", "isograd", device)
    if how == "checkpointed":
        model.gradient_checkpointing_enable()
    if how == "broken":
        model.model.rotary_emb.forward = torch.compiler.disable(model.model.rotary_emb.forward)
    for part in model.model.layers if how == "layers" else [model]:
        part.compile(fullgraph=how != "broken", backend="aot_eager")
    assert_like_eager(STEP(model, use_cache=False), "mistral", torch.float32, STEP)


def test_a_compiled_padded_batch_has_no_square_mask(device):
    torch.compiler.reset()
    shapes = []

    def note_shapes(graph, _):
        values = (node.meta.get("val") for node in graph.graph.nodes)
        shapes.extend(value.shape for value in values if torch.is_tensor(value))
        return make_boxed_func(graph.forward)

    model = make_model("llama", "isograd", device, num_hidden_layers=1)
    model.compile(fullgraph=True, backend=aot_autograd(fw_compiler=note_shapes))
    STEP(model)
    assert shapes and not [shape for shape in shapes if shape[-2:] == (TOKENS, TOKENS)]


def test_compiled_decoding_with_a_static_cache_is_eagers(device, never_written):
    def generate(attention):
        model = make_model("llama", attention, device, num_hidden_layers=1)
        if attention == "isograd":
            torch.compiler.reset()
            model.compile(fullgraph=True, backend="aot_eager")
        options = {"cache_implementation": "static", "disable_compile": True, "max_new_tokens": 3}
        ids, used = token_ids(2, 8).to(device), USED[:2, 14:22].to(device)
        config = transformers.GenerationConfig(
            **options, output_logits=True, return_dict_in_generate=True
        )
        return model.generate(ids, config, attention_mask=used).logits

    torch.testing.assert_close(generate("isograd"), generate("eager"), rtol=1e-4, atol=1e-4)


def test_an_exported_model_is_eagers(device):
    inputs = {"input_ids": token_ids(3, TOKENS).to(device), "attention_mask": USED.to(device)}
    inputs["use_cache"] = False
    ours, eager = (make_model("mistral", name, device).eval() for name in ("isograd", "eager"))
    got = torch.export.export(ours, (), inputs).module()(**inputs).logits
    torch.testing.assert_close(got, eager(**inputs).logits, rtol=1e-4, atol=1e-4)
