"""Positions part documents, or leave eager's result alone, or the input is refused."""

import sys
import types

import pytest
import torch
import transformers
from isograd.transformers_source import kernels_take_documents
from models import make_model, token_ids
from sweep.verdicts import assert_verdicts
from transformers.integrations.hub_kernels import use_kernel_func_from_hub_with_fallback

PACKED = ("packed_positions", "packed_ones", "packed_offsets")


def logits(model, ids, **inputs):
    inputs = {k: torch.tensor([v]) if isinstance(v, list) else v for k, v in inputs.items()}
    inputs = {k: v.to(model.device) if torch.is_tensor(v) else v for k, v in inputs.items()}
    return model(ids.to(model.device), **inputs).logits


def assert_close(got, expected):
    torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("how", ["called", "compiled", "past its hooks"])
@pytest.mark.parametrize("padding", [(0, 0), (3, 0), (0, 3)], ids=["ones", "left", "right"])
def test_an_attention_mask_does_not_join_documents(device, padding, how):
    model, eager = (make_model("llama", name, device) for name in ("isograd", "eager"))
    if how == "compiled":
        torch.compiler.reset()
        model.compile(fullgraph=True, backend="aot_eager")
    elif how == "past its hooks":
        for stack in (model, model.model):
            stack._forward_pre_hooks.clear()
    ids, positions = token_ids(1, 12), torch.tensor([[*range(5), *range(7)]])
    expected = torch.cat([logits(eager, document) for document in ids.split([5, 7], 1)], 1)
    ids, positions, used = (
        torch.nn.functional.pad(x, padding) for x in (ids, positions, torch.ones_like(ids))
    )
    got = logits(model, ids, position_ids=positions, attention_mask=used)
    assert_close(got[:, used[0].bool()], expected)


@pytest.mark.parametrize(
    ("positions", "used"),
    [
        ([0, 1, 2, 3, 3, 3, 4], None),
        ([0, 1, 2, 3, 3, 3, 4], [1] * 7),
        ([3, 3, 3, 4, 5, 6, 7], None),
        ([0, 1, 2, 3, 2, 3, 4], None),
        ([0, 1, 2, 7, 8, 9, 20], None),
        ([0, 0, 0, 0, 0, 0, 0], None),
        ([1, 1, 0, 1, 2, 3, 4], [0, 0, 1, 1, 1, 1, 1]),
        ([0, 1, 0, 0, 2, 3, 0], [1, 1, 0, 0, 1, 1, 0]),
    ],
)
def test_positions_that_do_not_restart_give_eagers_logits(device, positions, used):
    inputs = {"position_ids": positions, "attention_mask": used, "use_cache": True}
    ours, eager = (make_model("llama", name, device) for name in ("isograd", "eager"))
    assert_close(logits(ours, token_ids(1, 7), **inputs), logits(eager, token_ids(1, 7), **inputs))


@pytest.mark.parametrize(
    "documents", [[[0], [0, 1, 2]], [[2, 3], [2], [2, 3]], [[5, 6, 7], [0, 1]]], ids=str
)
def test_a_document_starts_at_the_rows_least_position(device, documents):
    ours, eager = (make_model("llama", name, device) for name in ("isograd", "eager"))
    positions = [position for document in documents for position in document]
    ids = token_ids(1, len(positions))
    parts = zip(ids.split([len(document) for document in documents], 1), documents, strict=True)
    expected = torch.cat([logits(eager, part, position_ids=own) for part, own in parts], 1)
    assert_close(logits(ours, ids, position_ids=positions), expected)


def test_positions_that_never_reach_attention_leave_packing_to_offsets(device):
    expected = dict(zip(PACKED, ("unpacked", "unpacked", "match"), strict=True))
    assert_verdicts("ModernBertModel", device, **expected)


@pytest.mark.parametrize(
    "name",
    [
        "BertModel",
        "GPT2LMHeadModel",
        "Qwen3VLForConditionalGeneration",
        # Their layers take the positions, and do not hand them on.
        "Ministral3ForCausalLM",
        "PersimmonModel",
    ],
)
def test_positions_that_reach_attention_part_documents(device, name):
    assert_verdicts(name, device, **dict.fromkeys(PACKED, "match"))


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("Lfm2MoeModel", "ShortConv would carry"),
        ("MiniMaxModel", "linear attention would carry"),
        ("MobileBertModel", "MobileBertEmbeddings would carry"),
        ("BartForCausalLM", "ignores position_ids"),
        ("Llama4TextModel", "chunks would not restart"),
        ("DeepseekV4Model", "no known document"),
    ],
)
def test_documents_that_would_meet_outside_attention_are_refused(device, name, cause):
    details = assert_verdicts(name, device, plain="match", packed_offsets="refused")
    assert cause in details["packed_offsets"]


def test_a_mask_that_a_model_edits_must_part_the_documents_already(device):
    assert_verdicts("DogeModel", device, packed_positions="match", packed_ones="refused")


def test_a_compiled_refusal_is_an_assertion():
    torch.compiler.reset()
    changes = {"layer_types": ["conv", "full_attention"]}
    model = make_model("lfm2", "isograd", **changes)
    expected = logits(model, token_ids(1, 4))
    model.compile(fullgraph=True, backend="aot_eager")
    assert_close(logits(model, token_ids(1, 4), position_ids=[0, 1, 2, 3]), expected)
    with pytest.raises(RuntimeError, match="Lfm2ForCausalLM: its input is packed"):
        logits(model, token_ids(1, 4), position_ids=[0, 1, 0, 1])


def test_offsets_that_a_model_would_drop_or_misuse_are_refused(device):
    offsets = dict.fromkeys(("cu_seq_lens_q", "cu_seq_lens_k"), torch.tensor([0, 2, 4]))
    with pytest.raises(NotImplementedError, match=r"NemotronForCausalLM.*never reach"):
        logits(make_model("nemotron", "isograd", device), token_ids(1, 4), **offsets)
    config = transformers.T5Config(d_model=8, d_ff=8, num_layers=1, vocab_size=64)
    model = transformers.AutoModelForSeq2SeqLM.from_config(config, attn_implementation="isograd")
    with pytest.raises(NotImplementedError, match="cross-attention"):
        logits(model.to(device), token_ids(1, 4), decoder_input_ids=token_ids(1, 4), **offsets)


def test_a_restart_after_cached_keys_is_refused(device):
    model = make_model("llama", "isograd", device)
    cache = model(token_ids(1, 3).to(device)).past_key_values
    with pytest.raises(NotImplementedError, match="LlamaForCausalLM: its input is packed"):
        logits(model, token_ids(1, 4), position_ids=[3, 4, 0, 1], past_key_values=cache)


@pytest.mark.parametrize(
    ("kernel", "parts"), [(None, False), (lambda x: x, False), (lambda x, seq_idx: x, True)]
)
def test_only_an_installed_kernel_that_takes_boundaries_parts_documents(monkeypatch, kernel, parts):
    monkeypatch.setitem(sys.modules, "scans", types.SimpleNamespace(scan=kernel))
    with_kernel = use_kernel_func_from_hub_with_fallback("scan", "scans")
    monkeypatch.setitem(globals(), "scan", with_kernel(lambda x, seq_idx: x))

    class Mixer(torch.nn.Module):
        def forward(self, x):
            return scan(x)  # noqa: F821

    assert kernels_take_documents(Mixer) == parts
