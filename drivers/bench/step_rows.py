"""The work that steps.py times: bf16 models of transformers with random weights, and one call."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

import isograd
import torch
import transformers

# Its first result is compared between the sides, and all of them between runs.
Step = Callable[[], list[torch.Tensor]]
TINY = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1}


@dataclass(frozen=True)
class Row:
    """`make` takes the device and whether to be tiny, and gives isograd's step and sdpa's."""

    name: str
    make: Callable[[str, bool], list[Step]]
    is_model: bool = True
    is_compiled: bool = False


def _one_call(backward: bool, device: str, _: bool) -> list[Step]:
    options = {"dtype": torch.bfloat16, "device": device}
    inputs = [torch.randn(1, 2, 16, 64, **options, requires_grad=backward) for _ in "qkv"]
    d_out = torch.randn(1, 2, 16, 64, **options)

    def step(attend: Callable[..., torch.Tensor]) -> list[torch.Tensor]:
        out = attend(*inputs, is_causal=True)
        return [out, *torch.autograd.grad(out, inputs, d_out)] if backward else [out]

    owners = (isograd, torch.nn.functional)
    return [partial(step, owner.scaled_dot_product_attention) for owner in owners]


def _models(kind: Any, config: Any, device: str) -> list[Any]:
    with torch.device(device):
        theirs = kind.from_config(config, attn_implementation="sdpa", dtype=torch.bfloat16)
    ours = deepcopy(theirs)
    ours.set_attn_implementation("isograd")
    return [ours, theirs]


def _training(models: list[Any], compiled: bool, **inputs: Any) -> list[Step]:
    def step(model: Any) -> list[torch.Tensor]:
        model.zero_grad()
        loss = model(**inputs).loss
        loss.backward()
        return [loss, *(parameter.grad for parameter in model.parameters())]

    if compiled:
        for model in models:
            model.compile(fullgraph=True)
    return [partial(step, model) for model in models]


def _bert(compiled: bool, device: str, tiny: bool) -> list[Step]:
    sizes = (
        TINY | {"num_attention_heads": 2} if tiny else {"num_hidden_layers": 2 if compiled else 12}
    )
    config = transformers.BertConfig(**sizes)
    ids = torch.randint(config.vocab_size, (2, 16) if tiny else (32, 512), device=device)
    models = _models(transformers.AutoModelForMaskedLM, config, device)
    return _training(models, compiled, input_ids=ids, labels=ids)


def _vit(device: str, tiny: bool) -> list[Step]:
    config = transformers.ViTConfig(**TINY | {"num_attention_heads": 2} if tiny else {})
    images = torch.randn(2 if tiny else 64, 3, 224, 224, dtype=torch.bfloat16, device=device)
    labels = torch.randint(2, images.shape[:1], device=device)
    models = _models(transformers.AutoModelForImageClassification, config, device)
    return _training(models, False, pixel_values=images, labels=labels)


def _llamas(layers: int, device: str, tiny: bool) -> list[Any]:
    sizes = {"hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": layers}
    config = transformers.LlamaConfig(
        **TINY if tiny else sizes,
        num_attention_heads=16,
        num_key_value_heads=4,
        max_position_embeddings=4096,
    )
    return _models(transformers.AutoModelForCausalLM, config, device)


def _llama(batch: str, compiled: bool, device: str, tiny: bool) -> list[Step]:
    models = _llamas(2 if compiled else 12, device, tiny)
    tokens, shortest, document = (24, 7, 5) if tiny else (4096, 1027, 683)
    ids = torch.randint(models[0].config.vocab_size, (4, tokens), device=device)
    places = torch.arange(tokens, device=device)
    inputs = {"input_ids": ids, "labels": ids, "use_cache": False}
    if batch == "padded":
        used = places < torch.linspace(shortest, tokens, 4, device=device)[:, None]
        inputs |= {"attention_mask": used.long(), "labels": ids.masked_fill(~used, -100)}
    elif batch == "packed":
        inputs["position_ids"] = (places % document).repeat(4, 1)
    return _training(models, compiled, **inputs)


def _generate(device: str, tiny: bool) -> list[Step]:
    models = _llamas(12, device, tiny)
    ids = torch.randint(models[0].config.vocab_size, (1, 16 if tiny else 512), device=device)
    options = {"min_new_tokens": 24, "max_new_tokens": 24, "pad_token_id": 0}
    config = transformers.GenerationConfig(
        **options, output_logits=True, return_dict_in_generate=True
    )

    def step(model: Any) -> list[torch.Tensor]:
        return list(model.generate(ids, config, attention_mask=torch.ones_like(ids)).logits)

    return [partial(step, model.eval()) for model in models]


ROWS = (
    Row("one call", partial(_one_call, False), is_model=False),
    Row("one call with its backward", partial(_one_call, True), is_model=False),
    Row("BERT", partial(_bert, False)),
    Row("ViT", _vit),
    Row("generate", _generate),
    *(Row(f"Llama, {b}", partial(_llama, b, False)) for b in ("unpadded", "padded", "packed")),
    Row("BERT, compiled", partial(_bert, True), is_compiled=True),
    *(
        Row(f"Llama, {batch}, compiled", partial(_llama, batch, True), is_compiled=True)
        for batch in ("unpadded", "padded", "packed")
    ),
)
