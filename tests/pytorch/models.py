"""Small random models of transformers, and their results beside its eager attention."""

import isograd
import torch
import transformers
from common import assert_accurate
from transformers.masking_utils import eager_mask


def eager_mask_within_f32(*arguments, **options):
    """Some eager softmaxes are in f32, where f64's lowest value would make padded rows NaN."""
    mask = eager_mask(*arguments, **options)
    is_f64 = mask is not None and mask.dtype == torch.float64
    return mask.clamp(min=torch.finfo(torch.float32).min) if is_f64 else mask


transformers.AttentionMaskInterface.register("eager", eager_mask_within_f32)
isograd.register_transformers()

TOKENS, WINDOW, VOCABULARY = 40, 9, 64
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "initializer_range": 0.1,
    "pad_token_id": 0,
    "bos_token_id": None,
    "eos_token_id": None,
}
FAMILIES = {
    "llama": {},
    # Each token takes every expert, or a rounding could change its route. With fewer heads or
    # experts, eager's largest error in the sinks or the router is too few samples for a bound.
    "gpt_oss": {
        "sliding_window": WINDOW,
        "num_attention_heads": 16,
        "intermediate_size": 16,
        "num_local_experts": 16,
        "num_experts_per_tok": 16,
        "experts_implementation": "eager",
    },
    "gemma2": {"sliding_window": WINDOW, "attn_logit_softcapping": 0.5},
    "mistral": {"sliding_window": WINDOW},
}


def make_model(family, attention, *where, **changes):
    """The same weights for every attention and type: bf16 holds them."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SIZES | FAMILIES.get(family, {}) | changes)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)
    for name, parameter in model.named_parameters():
        values = torch.randn_like(parameter) if name.endswith("sinks") else parameter
        parameter.data = values.detach().bfloat16().float()
    return model.to(*where) if where else model


def token_ids(*shape):
    return torch.randint(1, VOCABULARY, shape, generator=torch.Generator().manual_seed(1))


def train_step(model, used=None, label_shift=0, **inputs):
    """The logits of the used tokens, and the gradients of a loss on them."""
    inputs = {k: v.to(model.device) if torch.is_tensor(v) else v for k, v in inputs.items()}
    logits = model(**inputs).logits
    logits = logits.flatten(0, 1) if used is None else logits[used.bool()]
    labels = token_ids(len(logits)).roll(label_shift).to(model.device)
    torch.nn.functional.cross_entropy(logits.float(), labels).backward()
    return {"logits": logits.detach()} | {n: p.grad for n, p in model.named_parameters()}


def assert_like_eager(got, family, dtype, step, **changes):
    """`step` gives the results of a model. Eager attention in f64 is the truth."""
    exact, plain = (
        step(make_model(family, "eager", kind, **changes)) for kind in (torch.float64, dtype)
    )
    assert_accurate(got, exact, plain, dtype)
