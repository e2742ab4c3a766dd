"""Caches and pages give the bits of training."""

import pytest
import torch
from common import assert_same, differentiate, random
from isograd import flash_attn_func, flash_attn_varlen_func, flash_attn_with_kvcache

TOKENS, ROOM, PAGE = 45, 64, 16


def make_caches(storage, dtype, device):
    """Two caches of NaN for a batch of 2, and the arguments that place the sequences in them."""
    shape, options = (2, ROOM), {}
    if storage == "indexed":
        shape, options = (5, ROOM), {"cache_batch_idx": torch.tensor([3, 1])}
    elif storage == "paged":
        shape, options = (9, PAGE), {"block_table": torch.randperm(9)[:8].view(2, 4)}
    elif storage == "larger":
        shape = (3, ROOM)
    caches = torch.full((2, *shape, 2, 64), torch.nan, dtype=dtype, device=device)
    return caches.unbind(), {name: x.int().to(device) for name, x in options.items()}


@pytest.mark.parametrize("pads", [None, [7, 0]], ids=["flush", "left_pad"])
@pytest.mark.parametrize("storage", ["plain", "larger", "indexed", "paged"])
@torch.no_grad()
def test_prefill_and_decoding_give_the_bits_of_training(device, dtype, storage, pads):
    kv = (2, TOKENS, 2, 64)
    q, k, v, sinks = random(dtype, device, q=(2, TOKENS, 4, 64), k=kv, v=kv, sinks=4).values()
    options = {"causal": True, "window_size": (30, -1), "sinks": sinks}
    expected = flash_attn_func(q, k, v, **options, return_attn_probs=True)[:2]
    caches, places = make_caches(storage, dtype, device)
    ends = pads = pads and torch.tensor(pads, device=device)
    ends, outs, lses = 0 if ends is None else ends, [], []
    for q_part, *new in zip(*(x.split([33, 1, 1, 10], 1) for x in (q, k, v)), strict=True):
        lengths = {"cache_seqlens": ends, "cache_leftpad": pads, "return_softmax_lse": True}
        out, lse = flash_attn_with_kvcache(q_part, *caches, *new, **places, **lengths, **options)
        ends, outs, lses = ends + q_part.shape[1], [*outs, out], [*lses, lse]
    assert_same((torch.cat(outs, 1), torch.cat(lses, 2)), expected)


def turned(x, angles, interleaved):
    """The rotary embedding as a product of complex numbers. `angles` is [batch, seq, pairs]."""
    pairs = angles.shape[-1]
    first = torch.arange(pairs) * 2 if interleaved else torch.arange(pairs)
    second = first + (1 if interleaved else pairs)
    z = torch.complex(x[..., first], x[..., second]) * (1j * angles[:, :, None]).exp()
    x = x.clone()
    x[..., first], x[..., second] = z.real, z.imag
    return x


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("interleaved", [False, True])
def test_new_keys_and_queries_are_rotated_at_their_places(device, interleaved, causal):
    q, k, v, cache = (torch.randn(2, n, 2, 64, device=device) for n in (3, 3, 3, ROOM))
    angles, ends = torch.rand(ROOM, 24, device=device) * 6, torch.tensor([5, 40], device=device)
    places = ends[:, None] + torch.arange(3, device=device)
    caches = [cache.clone() for _ in range(4)]
    options = {"cache_seqlens": ends, "causal": causal}
    rotary = (angles.cos(), angles.sin())
    got = flash_attn_with_kvcache(
        q, *caches[:2], k, v, *rotary, **options, rotary_interleaved=interleaved
    )
    q = turned(q, angles[places if causal else ends[:, None]], interleaved)
    k = turned(k, angles[places], interleaved)
    torch.testing.assert_close(got, flash_attn_with_kvcache(q, *caches[2:], k, v, **options))
    torch.testing.assert_close(caches[:2], caches[2:])
    assert (caches[0] != cache).any(3).any(2).sum(1).tolist() == [3, 3]


def test_a_block_table_gives_the_results_and_gradients_of_packed_keys(device, dtype):
    table = torch.tensor([[4, 0, 2], [1, 3, -1]], device=device)
    rows = (table[:, :, None] * PAGE + torch.arange(PAGE, device=device)).flatten(1)
    slots = torch.cat([rows[0, :45], rows[1, :20]])
    lengths = [torch.tensor(x, device=device) for x in ([0, 1, 21], [0, 45, 65])] + [20, 45]

    def paged(q, k, v):
        return flash_attn_varlen_func(q, k, v, *lengths, causal=True, block_table=table)

    def packed(q, k, v):
        k, v = (pages.flatten(0, 1)[slots] for pages in (k, v))
        return flash_attn_varlen_func(q, k, v, *lengths, causal=True)

    inputs = random(dtype, device, q=(21, 4, 64), k=(5, PAGE, 2, 64), v=(5, PAGE, 2, 64))
    assert_same(differentiate(paged, inputs), differentiate(packed, inputs))


def test_a_compiled_step_writes_the_cache(device):
    torch.compiler.reset()
    q, k, v = torch.randn(3, 2, 1, 2, 64, device=device)
    caches = torch.randn(2, 2, ROOM, 2, 64, device=device)
    copies, ends = caches.clone(), torch.tensor([5, 40], device=device)
    compiled = torch.compile(flash_attn_with_kvcache, fullgraph=True, backend="aot_eager")
    got = compiled(q, caches[0].clone(), caches[1].clone(), k, v, cache_seqlens=ends)
    assert_same(got, flash_attn_with_kvcache(q, *copies, k, v, cache_seqlens=ends))
    assert not torch.equal(copies, caches)


NEW = torch.ones(2, 2, 2, 64)
TABLE = torch.tensor([[0], [1]])


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"cache_seqlens": ROOM + 1}, ValueError, "does not fit its room"),
        ({"cache_seqlens": 3, "cache_leftpad": torch.tensor([4, 0])}, ValueError, "its room"),
        ({"block_table": TABLE + 1}, ValueError, "outside the cache"),
        ({"block_table": TABLE, "cache_batch_idx": TABLE[:, 0]}, ValueError, "not both"),
        ({"cache_seqlens": torch.tensor([3])}, ValueError, r"cache_seqlens is \(1,\)"),
        ({"k": NEW}, ValueError, "need each other"),
        ({"k": NEW, "v": NEW}, ValueError, "need cache_seqlens"),
        ({"k": NEW, "v": NEW[:, :, :1], "cache_seqlens": 0}, ValueError, r"v is \(2, 2, 1, 64\)"),
        ({"k": NEW, "v": NEW, "cache_seqlens": ROOM}, IndexError, "out of bounds"),
        ({"k": NEW, "v": NEW, "cache_seqlens": -2}, IndexError, "out of bounds"),
        ({"k": NEW, "v": NEW, "cache_seqlens": 0, "block_table": -1 - TABLE}, IndexError, "bounds"),
    ],
)
def test_a_bad_call_is_named_and_writes_nothing(options, error, words):
    caches = torch.zeros(2, 2, ROOM, 2, 64)
    with pytest.raises(error, match=words):
        flash_attn_with_kvcache(NEW, *caches, **options)
    assert not caches.any()
