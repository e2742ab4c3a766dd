from functools import partial

import pytest
import torch
import transformers
from common import assert_accurate, assert_same
from models import FAMILIES, TOKENS, assert_like_eager, make_model, token_ids, train_step

PLACES = torch.arange(TOKENS)
PADDINGS = {
    "none": None,
    "ones": torch.ones(3, TOKENS),
    "right": torch.stack([PLACES < 40, PLACES < 23, PLACES < 1]),
    "left": torch.stack([PLACES >= 0, PLACES >= 17, PLACES >= 39]),
    "holes": torch.stack([PLACES % 3 != 1, PLACES % 20 < 12, (PLACES > 5) & (PLACES < 30)]),
}
DOCUMENTS = [[13, 1, 26], [30, 10]]


def positions_of(rows):
    return torch.stack([torch.cat([torch.arange(n) for n in lengths]) for lengths in rows])


def compiled(model):
    torch.compiler.reset()
    model.compile(fullgraph=True, backend="aot_eager")
    return model


def check(family, device, dtype, step, **changes):
    got = step(make_model(family, "isograd", device, dtype, **changes))
    assert_like_eager(got, family, dtype, step, **changes)
    return got


def padded_step(padding):
    used = None if PADDINGS[padding] is None else PADDINGS[padding].long()
    return partial(train_step, used=used, input_ids=token_ids(3, TOKENS), attention_mask=used)


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("family", FAMILIES)
def test_logits_and_gradients_are_eagers(device, dtype, family, padding):
    got = check(family, device, dtype, padded_step(padding))
    sinks = [gradient for name, gradient in got.items() if name.endswith("sinks")]
    assert len(sinks) == (2 if family == "gpt_oss" else 0) and all(map(torch.all, sinks))


@pytest.mark.parametrize("padding", ["none", "left"])
def test_a_compiled_model_is_eagers(device, padding):
    step = padded_step(padding)
    got = step(compiled(make_model("gemma2", "isograd", device)))
    assert_like_eager(got, "gemma2", torch.float32, step)


def one_by_one(model, rows):
    """train_step on a padded batch with a document in each row."""
    lengths = [n for row in rows for n in row]
    documents = token_ids(len(rows), TOKENS).flatten().split(lengths)
    ids = torch.nn.utils.rnn.pad_sequence(documents, batch_first=True)
    return train_step(model, ids != 0, input_ids=ids)


@pytest.mark.parametrize("use_cache", [False, True], ids=["no_cache", "cache"])
@pytest.mark.parametrize("family", ["llama", "gpt_oss", "mistral"])
def test_positions_that_restart_keep_documents_apart(device, dtype, family, use_cache):
    inputs = {"input_ids": token_ids(2, TOKENS), "position_ids": positions_of(DOCUMENTS)}
    got = train_step(make_model(family, "isograd", device, dtype), **inputs, use_cache=use_cache)
    assert_like_eager(got, family, dtype, partial(one_by_one, rows=DOCUMENTS))


@pytest.mark.parametrize("use_cache", [False, True], ids=["no_cache", "cache"])
@pytest.mark.parametrize("offsets", [False, True], ids=["positions", "offsets"])
@pytest.mark.parametrize("prepare", [lambda model: model, compiled], ids=["plain", "compiled"])
def test_a_flattening_collators_batch_keeps_documents_apart(device, prepare, offsets, use_cache):
    collate = transformers.DataCollatorWithFlattening(return_flash_attn_kwargs=offsets)
    inputs = collate([{"input_ids": ids.tolist()} for ids in token_ids(TOKENS).split(DOCUMENTS[0])])
    del inputs["labels"]
    model = prepare(make_model("mistral", "isograd", device, num_hidden_layers=1))
    got = train_step(model, **inputs, use_cache=use_cache)
    step = partial(one_by_one, rows=DOCUMENTS[:1])
    assert_like_eager(got, "mistral", torch.float32, step, num_hidden_layers=1)


@pytest.mark.parametrize("padding", ["ones", "left"])
@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("family", FAMILIES)
def test_generation_is_eagers(device, family, cache, padding):
    def generate(model):
        result = model.generate(
            token_ids(2, TOKENS)[:, 14:20].to(model.device),
            attention_mask=PADDINGS[padding][:2, 14:20].long().to(model.device),
            max_new_tokens=7,  # past the window
            cache_implementation=cache,
            disable_compile=True,
            output_logits=True,
            return_dict_in_generate=True,
        )
        return {"logits": torch.stack(result.logits)}

    check(family, device, torch.float32, generate)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_cache_takes_several_tokens_at_once(device, dtype, family):
    @torch.no_grad()
    def in_two_parts(model):
        ids, used = token_ids(2, TOKENS), PADDINGS["left"][:2].long()
        ids, used = ids.to(model.device), used.to(model.device)
        cache = model(ids[:, :22], used[:, :22]).past_key_values
        return {"logits": model(ids[:, 22:], used, past_key_values=cache).logits}

    check(family, device, dtype, in_two_parts)


def test_a_users_4d_mask_is_all_that_counts(device, dtype):
    seen = (torch.rand(3, 1, TOKENS, TOKENS) < 0.5) | torch.eye(TOKENS, dtype=torch.bool)
    step = partial(train_step, input_ids=token_ids(3, TOKENS))

    def additive(model):
        hidden = torch.tensor(torch.finfo(dtype).min, dtype=model.dtype)
        return step(model, attention_mask=hidden * ~seen)

    check("gpt_oss", device, dtype, additive)
    got = step(make_model("gpt_oss", "isograd", device, dtype), attention_mask=seen)
    assert_like_eager(got, "gpt_oss", dtype, additive)


@pytest.mark.parametrize("padding", ["none", "left"])
def test_chunked_attention_is_eagers(device, padding):
    changes = {"attention_chunk_size": 8, "moe_layers": [], "intermediate_size_mlp": 64}
    check("llama4_text", device, torch.float32, padded_step(padding), **changes)


@pytest.mark.parametrize("padding", ["none", "right"])
def test_a_bidirectional_window_is_eagers(device, padding):
    check("gemma2", device, torch.float32, padded_step(padding), is_causal=False)


def test_an_encoder_decoder_with_a_learned_bias_is_eagers(device):
    def step(attention, *where):
        torch.manual_seed(0)
        sizes = {"d_model": 32, "d_kv": 16, "d_ff": 32, "num_layers": 1, "num_heads": 2}
        config = transformers.T5Config(vocab_size=64, dropout_rate=0.0, **sizes)
        model = transformers.AutoModelForSeq2SeqLM.from_config(
            config, attn_implementation=attention
        )
        inputs = {"input_ids": token_ids(3, TOKENS), "decoder_input_ids": token_ids(3, 11)}
        return train_step(model.to(*where), **inputs, attention_mask=PADDINGS["right"].long())

    exact, plain = step("eager", torch.float64), step("eager", torch.float32)
    assert_accurate(step("isograd", device), exact, plain, torch.float32)


def test_dropout_repeats_under_checkpointing_and_autocast(device):
    def step(dropout, checkpointed):
        model = make_model("gpt_oss", "isograd", device, attention_dropout=dropout)
        if checkpointed:
            model.gradient_checkpointing_enable()
        model.forward = torch.autocast(device, torch.bfloat16)(model.forward)
        results = padded_step("left")(model, use_cache=False)
        return {name: got for name, got in results.items() if name == "logits" or "attn" in name}

    expected = step(0.3, False)
    assert_same(step(0.3, True), expected)
    assert not torch.equal(step(0.0, False)["logits"], expected["logits"])


@pytest.mark.parametrize("name", ["output_attentions", "head_mask", "block_table", "indices"])
def test_what_cannot_be_honoured_is_refused(name):
    with pytest.raises(NotImplementedError, match=name):
        make_model("llama", "isograd")(token_ids(1, 4), **{name: True})
