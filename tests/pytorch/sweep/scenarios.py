"""The ways in which the sweep calls a model. Each gives tensors to compare."""

import inspect
from functools import partial
from itertools import accumulate

import torch
from transformers.utils import ModelOutput

from .tiny import IMAGE, VOCABULARY

TOKENS, PADDING, DOCUMENTS, NEW_TOKENS = 12, 5, (5, 7), 4
MOST_INPUTS = 1_000_000  # elements
FIRST_WORD = 20  # past the special tokens


def takes(model):
    return inspect.signature(model.forward).parameters


def _field(config, names, default):
    """The first of these fields in a config, or else in its parts."""
    parts = [getattr(config, name, None) for name in config.sub_configs]
    found = (vars(part).get(name) for part in (config, *filter(None, parts)) for name in names)
    return next((value for value in found if value), default)


def _image_size(config):
    side = _field(config, ["image_size"], 2 * IMAGE)
    return side if isinstance(side, list | tuple) else [side, side]


def candidate_inputs(model):
    """Batches of two that the model may take, with the most modalities first."""
    torch.manual_seed(1)
    names, field = takes(model), partial(_field, model.config)
    image = (field(["num_channels"], 3), *_image_size(model.config))
    video = (field(["num_frames", "frames_per_clip"], 4), *image)
    bins = field(["num_mel_bins", "input_feat_per_channel", "feature_projection_input_dim"], 80)
    shapes = {
        "pixel_values": [image, video],
        "pixel_values_videos": [video],
        "input_values": [(4000,), (1, 4000), (field(["max_length"], 64), bins)],
        "input_features": [(bins, 64), (64, bins), (64, field(["input_dim"], 160))],
    }
    words = {
        name: torch.randint(FIRST_WORD, VOCABULARY, (2, TOKENS))
        for name in ("input_ids", "decoder_input_ids")
        if name in names
    }
    if isinstance(end := field(["eos_token_id"], None), int) and end < VOCABULARY:
        for ids in words.values():
            ids[:, -1] = end  # some heads pool there
    if "grid_thw" in names:
        patch = field(["temporal_patch_size"], 1) * field(["patch_size"], 8) ** 2 * image[0]
        grids = {"grid_thw": torch.tensor([[1, 4, 4], [1, 2, 4]])}
        return [{next(iter(names)): torch.randn(24, patch)} | grids]
    others = [{name: torch.randn(2, *s)} for name in shapes if name in names for s in shapes[name]]
    others = [other for other in others if next(iter(other.values())).numel() < MOST_INPUTS]
    if "input_ids" in words:
        boxes = {"bbox": torch.randint(50, (2, TOKENS, 4)).sort().values}
        words |= boxes if "bbox" in names else {}
    return [words | other for other in others] + ([words] if words else [])


def tensors_of(output, name=""):
    """The floating-point tensors of an output, by name."""
    if torch.is_tensor(output):
        return {name: output} if output.is_floating_point() and output.numel() else {}
    if isinstance(output, ModelOutput | dict):
        items = output.items()
    else:
        items = enumerate(output) if isinstance(output, tuple | list) else ()
    return {k: v for key, item in items for k, v in tensors_of(item, f"{name}.{key}").items()}


def _copies(inputs, device):
    """Some models write to their inputs."""
    return {k: v.to(device, copy=True) if torch.is_tensor(v) else v for k, v in inputs.items()}


def plain(model, inputs, **more):
    torch.manual_seed(2)  # some models draw even when they are not training
    return tensors_of(model(**_copies(inputs | more, model.device)))


def _padding(inputs, side):
    """A mask that hides one end of the second row."""
    name = next(key for key in ("input_ids", "input_values", "input_features") if key in inputs)
    length = max(inputs[name].shape[1:]) if name != "input_features" else 64
    used = torch.ones(2, length, dtype=torch.long)
    used[1, : length * PADDING // TOKENS] = 0
    return used if side == "left" else used.flip(1)


def padded(model, inputs, side):
    """Padded tokens are compared too, since some heads pool them."""
    used = _padding(inputs, side)
    more = {"attention_mask": used}
    if "decoder_attention_mask" in takes(model) and used.shape[1] == TOKENS:
        more["decoder_attention_mask"] = used
    return plain(model, inputs, **more)


def _by_token(results, length):
    return {name: got for name, got in results.items() if got.shape[:2] == (1, length)}


def _no_cache(model):
    return {"use_cache": False} if "use_cache" in takes(model) else {}


def packed(model, inputs, how):
    more = {"position_ids": torch.cat([torch.arange(n) for n in DOCUMENTS])[None]}
    if how == "ones":
        more["attention_mask"] = torch.ones(1, TOKENS, dtype=torch.long)
    else:
        more |= _no_cache(model)
    if how == "offsets":
        offsets = torch.tensor([0, *accumulate(DOCUMENTS)], dtype=torch.int32)
        more |= dict.fromkeys(("cu_seq_lens_q", "cu_seq_lens_k"), offsets)
        more |= dict.fromkeys(("max_length_q", "max_length_k"), max(DOCUMENTS))
    return _by_token(plain(model, {"input_ids": inputs["input_ids"][:1]}, **more), TOKENS)


def alone(model, inputs):
    """The truth of a packed row."""
    parts = []
    for ids in inputs["input_ids"][:1].split(DOCUMENTS, 1):
        more = {"position_ids": torch.arange(ids.shape[1])[None]} | _no_cache(model)
        parts.append(_by_token(plain(model, {"input_ids": ids}, **more), ids.shape[1]))
    return {name: torch.cat([part[name] for part in parts], 1) for name in parts[0]}


def generated(model, inputs, cache):
    inputs = {k: v for k, v in inputs.items() if k != "decoder_input_ids"}
    if "input_ids" in inputs:
        inputs["attention_mask"] = _padding(inputs, "left")
    if model.config.is_encoder_decoder and model.generation_config.decoder_start_token_id is None:
        model.generation_config.decoder_start_token_id = 0
    torch.manual_seed(2)
    result = model.generate(
        **_copies(inputs, model.device),
        # Left to itself, a model takes the dynamic cache that suits it.
        **({"cache_implementation": cache} if cache == "static" else {}),
        min_new_tokens=NEW_TOKENS,
        max_new_tokens=NEW_TOKENS,
        do_sample=False,
        num_beams=1,
        use_cache=True,
        disable_compile=True,
        output_logits=True,
        return_dict_in_generate=True,
    )
    return {"logits": torch.stack(result["logits"])}


def with_image(model, inputs):
    """Text around an image, which some models let see itself both ways."""
    torch.manual_seed(1)
    field, names = partial(_field, model.config), takes(model)
    image = {"pixel_values": torch.randn(1, 3, *_image_size(model.config))}
    if "image_grid_thw" in names:
        patch = 3 * field(["temporal_patch_size"], 1) * field(["patch_size"], 8) ** 2
        image = {
            "pixel_values": torch.randn(16, patch),
            "image_grid_thw": torch.tensor([[1, 4, 4]]),
        }
    features = model.base_model.get_image_features(**_copies(image, model.device)).pooler_output
    count = features[0].shape[:-1].numel()
    words = inputs["input_ids"][:1]
    ids = torch.cat([words[:, :3], torch.full((1, count), model.config.image_token_id), words], 1)
    kinds = (ids == model.config.image_token_id).long()
    more = {name: kinds for name in ("token_type_ids", "mm_token_type_ids") if name in names}
    return plain(model, inputs | image | more, input_ids=ids, attention_mask=torch.ones_like(ids))


def scenarios_of(model, inputs):
    """By name, functions of a model."""
    found = {"plain": plain}
    has_sequence = inputs.keys() & {"input_ids", "input_values", "input_features"}
    if has_sequence and "attention_mask" in takes(model):
        found |= {side: partial(padded, side=side) for side in ("left", "right")}
    # A head that pools a row has no result for each document.
    by_token = any(result.shape[:2] == (2, TOKENS) for result in plain(model, inputs).values())
    if by_token and "input_ids" in inputs and "decoder_input_ids" not in inputs:
        ways = ("positions", "ones", "offsets")
        found |= {f"packed-{how}": partial(packed, how=how) for how in ways}
    if inputs.keys() == {"input_ids"} and hasattr(model.base_model, "get_image_features"):
        found["image"] = with_image
    if model.can_generate():
        found |= {cache: partial(generated, cache=cache) for cache in ("dynamic", "static")}
    return {name: partial(function, inputs=inputs) for name, function in found.items()}
