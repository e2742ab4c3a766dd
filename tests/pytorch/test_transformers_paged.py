import pytest
import torch
import transformers
from models import make_model, token_ids

PROMPTS = [ids.tolist() for ids in token_ids(90).split([3, 41, 17, 29])]
PROMPTS.append(PROMPTS[1][:35])  # It shares pages.


@pytest.mark.parametrize("family", ["llama", "gpt_oss", "gemma2", "mistral"])
def test_generate_batch_gives_each_request_the_tokens_of_eager_attention(device, family):
    check(device, family)


def test_generate_batch_runs_in_cuda_graphs(gpu):
    check(gpu, "gemma2", use_cuda_graph=True)


def check(device, family, **options):
    ours, eager = (make_model(family, name, device).eval() for name in ("isograd", "eager"))
    config = transformers.GenerationConfig(max_new_tokens=12, do_sample=False, eos_token_id=-1)
    # Few tokens at a time, so that prefill is chunked and mixed with decoding.
    sizes = {"block_size": 16, "num_blocks": 64, "max_batch_tokens": 32}
    batching = transformers.ContinuousBatchingConfig(**sizes, **options)
    results = ours.generate_batch(PROMPTS, config, batching, progress_bar=False)
    got = {tuple(result.prompt_ids): result.generated_tokens for result in results.values()}
    for prompt in PROMPTS:
        expected = eager.generate(torch.tensor([prompt], device=device), config)[0, len(prompt) :]
        assert got[tuple(prompt)] == expected.tolist()
    assert ours.config._attn_implementation == "isograd"


def test_a_plain_call_of_the_paged_attention_is_refused():
    with pytest.raises(ValueError, match="only generate_batch"):
        make_model("llama", "paged|isograd")(token_ids(1, 4))
