"""GPT-2's own weights, from Hugging Face, on the CPU."""

import isograd
import pytest
import torch
import transformers

NAME = "openai-community/gpt2"
TEXTS = ["The same inputs should give the same bits, on every run.", "Attention is"]


@pytest.fixture(scope="module")
def model():
    return transformers.AutoModelForCausalLM.from_pretrained(NAME, attn_implementation="eager")


def tokens(side):
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME, padding_side=side)
    tokenizer.pad_token = tokenizer.eos_token
    return tokenizer(TEXTS, padding=True, return_tensors="pt")


def test_logits_and_gradients_are_eagers(model):
    inputs = tokens("right")
    labels = inputs.input_ids.masked_fill(inputs.attention_mask == 0, -100)

    def step():
        out = model(**inputs, labels=labels)
        return out.logits, *torch.autograd.grad(out.loss, list(model.parameters()))

    expected = step()
    with isograd.route(model) as routing:
        got = step()
    assert routing.taken == {"attention", "embedding"} and not routing.left
    for ours, eagers in zip(got, expected, strict=True):
        assert (ours - eagers).abs().max() <= 2e-4 * eagers.abs().max()


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_it_generates_eagers_text(model, cache):
    inputs = tokens("left")
    expected = model.generate(**inputs, max_new_tokens=12)
    with isograd.route(model):
        got = model.generate(**inputs, max_new_tokens=12, cache_implementation=cache)
    assert got.tolist() == expected.tolist()
