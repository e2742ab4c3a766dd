"""Shrinks any model of transformers, by what its config's fields are called."""

import copy
import dataclasses
import re

import torch

VOCABULARY, WIDTH, HEADS, IMAGE, WINDOW = 96, 32, 4, 32, 4
MOST_ELEMENTS = 30_000_000

# The first pattern that matches a whole name gives its value. Windows, chunks and top-k counts are
# shorter than the inputs, so that they hide something.
SIZES = {
    r"(.*_)?vocab_size(_per_layer_input)?": VOCABULARY,
    r"(.*_)?(num_key_value|num_kv|n_kv|kv_n)_heads": HEADS // 2,
    r"(.*_)?(n_heads?|num_heads|attention_heads|nhead)": HEADS,
    r"qk_(rope|nope)_head_dim|rotary_dim": 4,
    r"index_head_dim": 16,
    r"(.*_)?head_(dim|size)|d_kv|d_head|kv_channels|dim_head": WIDTH // HEADS,
    r".*(intermediate_size|intermediate_dim|ffn_dim|ffn_hidden_size|mlp_dim|feedforward).*": 48,
    r"d_ff|dff|d_inner|n_inner|ff_dim": 48,
    r"(.*_)?(hidden_size|hidden_dim|d_model|embed_dim|embedding_size|embedding_dim)": WIDTH,
    r"n_embd|dim|emb_dim|d_embed|(.*_)?(projection|proj)_(dim|size)|hidden_size_.*": WIDTH,
    r".*lora_rank|(.*_)?(d_state|state_size|state_dim)": 8,
    r"(.*_)?(experts_per_tok(en)?|moe_topk|moe_k|top_k_experts)|top_k": 2,
    r"(.*_)?(num|n)_(local_|routed_)?experts|zero_expert_num": 4,
    r"n_groups?|topk_group|mamba_n_groups|o_groups|first_k_dense_replace|num_dense_layers": 1,
    r"num_kv_shared_layers|num_nextn_predict_layers": 0,
    r"sliding_window(_size)?|attention_chunk_size|local_attention|attention_window": WINDOW,
    r"index_topk|keep_window_size|(mamba_)?chunk_size": WINDOW,
    r"max_position_embeddings|n_positions|max_seq_len": 128,
    r"max_source_positions": 32,
    r"(.*_)?image_size": IMAGE,
    r"patch_size": 8,
    r"mm_tokens_per_image": 4,
    r"num_queries|encoder_hash_byte_group_vocab": 8,
    r"num_frames|frames_per_clip": 4,
}
LAYERS = r"(.*_)?(n_layers?|num_layers|hidden_layers|(en|de)coder_layers)|depth|layers"
HEAD_DIMS = r"(.*_)?head_(dim|size)|d_kv|kv_channels|rotary_dim"
WIDTHS = r".*(hidden_size|hidden_dim|d_model|embed_dim|embedding_size|heads?)|n_embd|dim"
REQUIRED = r"vocab_size|n_routed_experts|num_experts(_per_tok)?|top_k_experts|moe_intermediate_size"
MIXER = r"mamba_(n_heads|num_heads|d_head|head_dim|d_ssm)|n_mamba_heads"
MIXER_SIZES = {"mamba_n_heads": 8, "mamba_d_head": 8, "mamba_d_ssm": 64}
# These defaults have no attention layer among the first two, or contradict the sizes above.
FIELDS = {
    "bamba": {"attn_layer_indices": [1]},
    "deepseek_v2": {"num_key_value_heads": HEADS},
    "dots1": {"n_shared_experts": 1},
    "granitemoehybrid": {"layer_types": ["linear_attention", "full_attention"]},
    "lfm2": {"num_hidden_layers": 2, "layer_types": ["conv", "full_attention"]},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"]},
    "mimi": {"upsample_groups": WIDTH, "num_filters": 4, "codebook_size": 16, "codebook_dim": 256},
    "recurrent_gemma": {"block_types": ["recurrent", "attention"], "lru_width": WIDTH},
    "xmod": {"default_language": "en_XX"},
}


@dataclasses.dataclass(frozen=True)
class Recipe:
    keeps: str = ""  # a pattern of fields that stay as they are
    groups: bool = True  # whether heads share keys


# A model takes the first recipe that it can run.
RECIPES = (
    Recipe(),
    Recipe(groups=False),
    Recipe(HEAD_DIMS + "|(.*_)?image_size|patch_size"),
    Recipe(f"{LAYERS}|{MIXER}|.*vocab_size|(.*_)?image_size|patch_size", groups=False),
    Recipe(f"{WIDTHS}|{HEAD_DIMS}|.*proj.*|(.*_)?image_size|patch_size"),
)


def _is_count(value):
    return isinstance(value, int) and not isinstance(value, bool)


def _fewer_layers(fields, name):
    """Two layers or more, with one of each kind that the lists of layers tell apart."""
    count = fields[name]
    lists = {
        key: value
        for key, value in fields.items()
        if isinstance(value, list | tuple) and len(value) == count > 3 and "conv" not in key
    }
    first_of = {}
    for layer in range(count):
        first_of.setdefault(repr([value[layer] for value in lists.values()]), layer)
    kept = sorted(first_of.values())[:4]
    kept = [0, count - 1] if len(kept) < 2 else kept
    return {name: len(kept)} | {key: [value[i] for i in kept] for key, value in lists.items()}


def _size_of(name, value, recipe):
    if name.endswith(("token_id", "token_index")) and _is_count(value) and value > 3:
        return {"pad": 0, "bos": 1, "eos": 2, "dec": 1}.get(name[:3], 3 + value % 13)
    if name == "eos_token_id" and isinstance(value, list):
        return 2
    if name == "pad_token_id" and value is None:
        return 0
    if name == "image_size" and isinstance(value, list | tuple):
        return [IMAGE] * len(value)
    if value is None and re.fullmatch(REQUIRED, name):
        value = VOCABULARY
    if not _is_count(value) or value <= 0:
        return value
    if name in MIXER_SIZES:
        return MIXER_SIZES[name]
    size = next((size for key, size in SIZES.items() if re.fullmatch(key, name)), value)
    if not recipe.groups and re.search("(key_value|kv|kv_n)_heads", name):
        return HEADS
    if not recipe.groups and name == "v_head_dim":
        return WIDTH // HEADS
    return min(size, value)


def shrink(config, recipe):
    """A new config of the same class. It derives again what its defaults leave open."""
    defaults = {field.name: field.default for field in dataclasses.fields(config)}
    fields = {name: copy.deepcopy(vars(config)[name]) for name in defaults if name in vars(config)}
    free = [name for name in fields if not re.fullmatch(recipe.keeps, name)]
    changed = {name: _size_of(name, fields[name], recipe) for name in free}
    for name in free:
        if re.fullmatch(LAYERS, name) and _is_count(fields[name]) and fields[name] > 2:
            changed |= _fewer_layers(fields, name)
    for name, value in fields.items():
        if hasattr(value, "sub_configs"):
            changed[name] = shrink(value, recipe)
        elif name == "depths" and isinstance(value, list | tuple):
            changed[name] = [min(depth, 2) for depth in value]
        elif name == "conv_dim" and isinstance(value, list | tuple):
            changed[name] = [WIDTH] * len(value)
    for name in ("num_key_value_heads", "head_dim"):
        if name in free and fields[name] is None and defaults[name] is None:
            changed[name] = _size_of(name, WIDTH, recipe)
    small = type(config)(**fields | changed | FIELDS.get(config.model_type, {}))
    _fit_rotary_sections(small)
    return small


def _fit_rotary_sections(config):
    """Multimodal rotary embeddings split a head three ways, by default for a head of 128."""
    rope = vars(config).get("rope_parameters")
    if isinstance(rope, dict) and "rope_theta" in rope and rope.get("rope_type") == "default":
        dim = vars(config).get("head_dim") or WIDTH // HEADS
        pairs = int(dim * rope.get("partial_rotary_factor", 1)) // 2
        rope["mrope_section"] = [pairs // 3, pairs // 3, pairs - pairs // 3 * 2]


def build(kind, config, attention):
    torch.manual_seed(0)
    config = copy.deepcopy(config)
    options = {"attn_implementation": attention, "experts_implementation": "eager"}
    return kind._from_config(config, dtype=torch.float32, **options).eval()


def require_small(kind, config):
    with torch.device("meta"):
        model = build(kind, config, "eager")
    elements = sum(tensor.numel() for tensor in (*model.parameters(), *model.buffers()))
    if elements > MOST_ELEMENTS:
        raise MemoryError(f"{elements} elements")


@torch.no_grad()
def stir(model):
    """Fresh weights give even attention behind closed gates, where a wrong mask hardly shows."""
    torch.manual_seed(0)
    for parameter in model.parameters():
        if not parameter.is_floating_point() or parameter.numel() == 0:
            continue
        if parameter.ndim > 1:
            inputs = parameter.numel() // parameter.shape[0]
            parameter.normal_(std=max(inputs, 8) ** -0.5)
        else:
            parameter.add_(torch.randn_like(parameter), alpha=0.2)
    return model
