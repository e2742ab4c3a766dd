"""Models with attention of their own, or with arguments that isograd does not know."""

import copy
import pickle
import warnings

import pytest
import torch
import transformers
from common import assert_same
from models import make_model, token_ids
from sweep.verdicts import assert_verdicts
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

PADDED = ("plain", "left", "right")


@pytest.mark.parametrize("name", ["Bloom", "XGLM", "Mpt", "CodeGen"])
def test_a_decoder_with_its_own_attention_is_right_and_warned_of(device, name):
    scenarios = (*PADDED, "dynamic", "static")
    assert_verdicts(f"{name}ForCausalLM", device, **dict.fromkeys(scenarios, "warned"))


@pytest.mark.parametrize("name", ["Longformer", "Deberta", "DebertaV2", "MPNet"])
def test_an_encoder_with_its_own_attention_is_right_and_warned_of(device, name):
    assert_verdicts(f"{name}Model", device, **dict.fromkeys(PADDED, "warned"))


@pytest.mark.parametrize("name", ["Falcon", "GPTJ", "GPTNeo"])
def test_a_model_with_a_table_of_layers_is_refused_at_load(device, name):
    details = assert_verdicts(f"{name}ForCausalLM", device, load="refused")
    assert f"{name}ForCausalLM" in details["load"]


def test_a_model_is_warned_of_once_under_its_own_name():
    with pytest.warns(UserWarning, match="isograd") as caught:
        make_model("bloom", "isograd")
    ours = [str(w.message) for w in caught if "isograd" in str(w.message)]
    assert len(ours) == 1 and "BloomForCausalLM never calls isograd" in ours[0]


def test_layers_that_attend_by_themselves_are_named():
    config = transformers.LongT5Config(d_model=8, d_ff=8, num_layers=1, vocab_size=8)
    with pytest.warns(UserWarning, match="does not call isograd in LongT5LocalAttention"):
        transformers.AutoModel.from_config(config, attn_implementation="isograd")


def test_a_served_model_and_other_implementations_get_no_warning():
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "isograd")
        make_model("gpt_oss", "isograd")
        make_model("bloom", "eager")
    assert not make_model("llama", "eager")._forward_pre_hooks


def test_a_model_may_be_switched_copied_and_pickled(device):
    inputs = {"input_ids": token_ids(1, 6), "position_ids": torch.tensor([[0, 1, 2, 0, 1, 2]])}
    inputs = {name: tensor.to(device) for name, tensor in inputs.items()}
    expected = make_model("llama", "isograd", device)(**inputs).logits
    model = make_model("llama", "eager", device)
    eagers = model(**inputs).logits
    model.set_attn_implementation("isograd")
    for same in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert_same(same(**inputs).logits, expected)
    with pytest.raises(NotImplementedError, match="LlamaForCausalLM"):
        model(**inputs, head_mask=True)
    model.set_attn_implementation("eager")
    assert_same(model(**inputs).logits, eagers)


class NovelAttention(torch.nn.Module):
    is_causal = True

    def forward(self, x, decay, **kwargs):
        attend = ALL_ATTENTION_FUNCTIONS["isograd"]
        return attend(self, x, x, x, None, decay=decay, **kwargs)[0]


class NovelModel(transformers.PreTrainedModel):
    def __init__(self):
        super().__init__(transformers.PreTrainedConfig(attn_implementation="isograd"))
        self.attention = NovelAttention()
        self.post_init()

    def forward(self, x, decay=None, **kwargs):
        return self.attention(x, decay, **kwargs)


def test_an_argument_that_a_layer_adds_is_refused_and_one_that_it_hands_on_is_not(device):
    model, x = NovelModel(), torch.randn(1, 2, 5, 8, device=device)
    out = model(x, num_items_in_batch=torch.tensor(5))
    torch.testing.assert_close(out[:, 0], x[:, :, 0])
    with pytest.raises(NotImplementedError, match=r"NovelModel.*decay.*attn_implementation="):
        model(x, decay=0.5)


def test_a_limit_of_the_library_names_the_model(device):
    with pytest.raises(NotImplementedError, match=r"NovelModel.*512.*attn_implementation="):
        NovelModel()(torch.randn(1, 1, 2, 520, device=device))
