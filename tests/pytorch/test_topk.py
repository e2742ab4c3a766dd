"""Top-k attention: `key_ids`, its weights, and values that lie in K."""

from functools import partial

import isograd
import pytest
import torch
from common import HIDDEN, assert_accurate, assert_follows, assert_same, differentiate, random
from isograd import attention_ops, flash_attn_func, flash_attn_varlen_func, flash_attn_with_kvcache
from isograd.problem import make_problem
from test_graphs import capture
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

QUERIES, KEYS, SLOTS = 10, 23, 9
# Heads, KV heads, dim and dim_v. The last two are the shapes of the Hopper kernels.
SHAPES = {"grouped": (4, 2, 48, 32), "576": (16, 1, 576, 512), "512": (64, 1, 512, 512)}


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def draw_ids(device, *rows, keys=KEYS):
    """With repeats, empty slots, and a query that has no key."""
    ids = torch.randint(-3, keys, (*rows, SLOTS), dtype=torch.int32)
    ids.flatten(0, -2)[1] = -1
    return ids.to(device)


def latent_inputs(dtype, device, shape="grouped"):
    """Q and K, their ids, and dim_v."""
    heads, heads_k, dim, dim_v = SHAPES[shape]
    inputs = random(dtype, device, q=(2, QUERIES, heads, dim), k=(2, KEYS, heads_k, dim))
    return inputs, draw_ids(device, 2, QUERIES, heads_k), dim_v


def gathered(rows, ids, heads):
    """[batch, queries, heads, slots, dim]."""
    batch, kv_head = torch.arange(len(rows))[:, None, None, None], torch.arange(rows.shape[2])
    return rows[batch, ids.clamp(min=0), kv_head[:, None]].repeat_interleave(
        heads // rows.shape[2], 2
    )


def slot_weights(q, k, ids, causal=False, softcap=0.0, sinks=None):
    """[batch, queries, heads, slots]."""
    heads, hidden = q.shape[2], ids < 0
    s = torch.einsum("bqhd,bqhsd->bqhs", q, gathered(k, ids, heads)) * q.shape[3] ** -0.5
    s = softcap * torch.tanh(s / softcap) if softcap else s
    if causal:
        hidden = hidden | (ids > torch.arange(k.shape[1] - q.shape[1], k.shape[1])[:, None, None])
    s = s.masked_fill(hidden.repeat_interleave(heads // k.shape[2], 2), HIDDEN)
    sinks = s.new_full((1,), HIDDEN) if sinks is None else sinks.to(s.dtype)
    s = torch.cat([s, sinks[:, None].expand(*s.shape[:3], 1)], -1)
    empty = (s == HIDDEN).all(-1, keepdim=True)
    return s.masked_fill(empty, 0).softmax(-1).masked_fill(empty, 0)[..., :-1]


def formula(q, k, v=None, *, key_ids, dim_v=None, **options):
    ids, v = key_ids.cpu().long(), k[..., :dim_v] if v is None else v
    p = slot_weights(q, k, ids, **options)
    return torch.einsum("bqhs,bqhsd->bqhd", p, gathered(v, ids, q.shape[2]))


def latent(q, k, **options):
    return flash_attn_func(q, k, None, **options)


class Gradients(TorchDispatchMode):
    """Counts the tensors that attention's backward gives."""

    count = None

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        results = function(*arguments, **options or {})
        if function is attention_ops.backward:
            self.count = len(results)
        return results


@pytest.mark.parametrize("options", [{}, {"causal": True, "softcap": 2.0}], ids=["plain", "causal"])
@pytest.mark.parametrize("kind", [torch.int32, torch.int64], ids=["i32", "i64"])
def test_a_query_sees_the_keys_that_it_names(device, dtype, kind, options):
    inputs, ids, dim_v = latent_inputs(dtype, device)
    inputs |= random(dtype, device, v=(2, KEYS, 2, dim_v))
    options = options | {"key_ids": ids.to(kind)}
    assert_follows(partial(flash_attn_func, **options), partial(formula, **options), inputs)


@pytest.mark.parametrize("shape", SHAPES)
def test_values_in_k_give_it_both_gradients(device, dtype, shape):
    inputs, ids, dim_v = latent_inputs(dtype, device, shape)
    inputs |= random(torch.float32, device, sinks=SHAPES[shape][0])
    options = {"key_ids": ids, "dim_v": dim_v, "causal": True}
    assert_follows(partial(latent, **options), partial(formula, **options), inputs)


def test_a_dense_call_takes_dim_v_too(device, dtype):
    inputs, _, dim_v = latent_inputs(dtype, device)
    every = torch.arange(KEYS).expand(2, QUERIES, 2, -1)
    options = {"dim_v": dim_v, "causal": True}
    assert_follows(partial(latent, **options), partial(formula, key_ids=every, **options), inputs)


@pytest.mark.parametrize("is_leaf", [True, False], ids=["leaf", "result"])
@pytest.mark.parametrize(
    ("shape", "view"),
    [
        ("576", lambda k: k[..., :512]),
        ("576", lambda k: k.split([512, 64], -1)[0]),
        ("512", lambda k: k[..., :512]),
        ("512", lambda k: k),
    ],
    ids=["slice", "split", "whole slice", "itself"],
)
def test_a_view_of_k_is_taken_for_dim_v(device, shape, view, is_leaf):
    inputs, ids, dim_v = latent_inputs(torch.bfloat16, device, shape)

    def attend(q, k):
        k = k if is_leaf else k.clone()
        return flash_attn_func(q, k, view(k), key_ids=ids)

    with Gradients() as gradients:
        got = differentiate(attend, inputs)
    assert gradients.count == 2
    assert_same(got, differentiate(partial(latent, key_ids=ids, dim_v=dim_v), inputs))


class Reversed(torch.autograd.Function):
    """A view that changes its gradient."""

    forward = staticmethod(lambda ctx, x: x.view_as(x))
    backward = staticmethod(lambda ctx, gradient: -gradient)


def hooked(k):
    v = k[..., :32]
    v.register_hook(lambda gradient: gradient * 3)
    return k, v


@pytest.mark.parametrize(
    "operands",
    [
        lambda k: (k, k[..., :32].detach()),
        lambda k: (k.detach(), k[..., :32]),
        lambda k: (k, Reversed.apply(k)[..., :32]),
        lambda k: (k, Reversed.apply(k[..., :32])),
        lambda k: (k, k[..., 16:]),
        hooked,
    ],
    ids=["no dv", "no dk", "reversed first", "reversed last", "last columns", "hooked"],
)
def test_a_view_with_a_gradient_of_its_own_keeps_it(device, operands):
    inputs, ids, _ = latent_inputs(torch.float32, device)
    ours, plain = (
        lambda q, k, function=function: function(q, *operands(k), key_ids=ids)
        for function in (flash_attn_func, formula)
    )
    assert_follows(ours, plain, inputs)


@pytest.mark.parametrize("shape", SHAPES)
def test_key_weights_sum_a_groups_probabilities(device, dtype, shape):
    inputs, ids, dim_v = latent_inputs(dtype, device, shape)
    attend = partial(latent, key_ids=ids, dim_v=dim_v, causal=True)
    _, lse, _, weights = attend(**inputs, return_attn_probs=True, return_key_weights=True)
    assert lse.requires_grad and not weights.requires_grad and weights.dtype == torch.float32
    exact, plain = (
        slot_weights(*(x.detach().to("cpu", kind) for x in inputs.values()), ids.cpu().long(), True)
        for kind in (torch.float64, dtype)
    )
    exact, plain = (p.unflatten(2, (ids.shape[2], -1)).sum(3) for p in (exact, plain))
    assert_accurate({"weights": weights}, {"weights": exact}, {"weights": plain}, dtype)
    assert not weights[ids < 0].any()
    beside = differentiate(lambda **given: attend(**given, return_key_weights=True)[0], inputs)
    assert_same(beside, differentiate(attend, inputs))


def test_f64_passes_gradcheck():
    inputs = random(torch.float64, q=(1, 3, 2, 4), k=(1, 5, 1, 4))
    attend = partial(latent, key_ids=draw_ids("cpu", 1, 3, keys=5), dim_v=3)
    assert torch.autograd.gradcheck(partial(attend, return_key_weights=True), (*inputs.values(),))


def test_every_function_gives_the_same_bits(device, dtype):
    inputs, ids, _ = latent_inputs(dtype, device)
    shared = ids[:, :, 0]
    options = {"key_ids": shared[:, :, None].repeat(1, 1, 2, 1), "dim_v": 32}
    expected = differentiate(partial(latent, **options), inputs)

    def heads_first(q, k, lead):
        q, k, picks = (x.transpose(1, 2)[lead] for x in (q, k, shared[:, :, None]))
        out = isograd.scaled_dot_product_attention(
            q, k, None, enable_gqa=True, key_ids=picks, dim_v=32
        )
        return out.reshape(2, 4, QUERIES, 32).transpose(1, 2)

    for attend in (
        partial(latent, key_ids=shared, dim_v=32),
        partial(heads_first, lead=...),
        partial(heads_first, lead=None),
        lambda q, k: flash_attn_with_kvcache(q, k, None, **options),
    ):
        assert_same(differentiate(attend, inputs), expected)


@pytest.mark.parametrize("shape", ["grouped", "576"])
def test_a_packed_sequence_has_the_bits_that_it_has_alone(device, dtype, shape):
    heads, heads_k, dim, dim_v = SHAPES[shape]
    lengths = [7, 1, 12]
    inputs = random(dtype, device, q=(20, heads, dim), k=(20, heads_k, dim))
    ids = [draw_ids(device, n + 1, heads_k, keys=n)[:n] for n in lengths]
    offsets = torch.tensor([0, 7, 8, 20], dtype=torch.int32, device=device)
    options, weights = {"causal": True, "dim_v": dim_v, "return_key_weights": True}, []

    def packed(q, k):
        sequences = (offsets, offsets, 12, 12)
        out, found = flash_attn_varlen_func(
            q, k, None, *sequences, key_ids=torch.cat(ids), **options
        )
        weights.append(found)
        return out

    def alone(q, k):
        parts = zip(q.split(lengths), k.split(lengths), ids, strict=True)
        results = [latent(q[None], k[None], key_ids=own[None], **options) for q, k, own in parts]
        out, found = (torch.cat(tensors, 1)[0] for tensors in zip(*results, strict=True))
        weights.append(found)
        return out

    assert_same(differentiate(packed, inputs), differentiate(alone, inputs))
    assert_same(*weights)


@pytest.mark.parametrize("shape", ["grouped", "576"])
@torch.no_grad()
def test_decoding_from_pages_has_the_bits_of_training(device, dtype, shape):
    inputs, ids, dim_v = latent_inputs(dtype, device, shape)
    q, k = inputs.values()
    options = {"causal": True, "dim_v": dim_v, "return_key_weights": True}
    expected = latent(q, k, key_ids=ids, **options)
    table = torch.randperm(12, dtype=torch.int32).view(2, 6).to(device)
    pages = k.new_full((12, 4, *k.shape[2:]), torch.nan)
    held = 0
    for query in range(QUERIES):
        end, row = KEYS - QUERIES + query + 1, slice(query, query + 1)
        picks = torch.where(ids[:, row] < end, ids[:, row], -1)
        cache = {"cache_seqlens": held, "block_table": table, "key_ids": picks}
        got = flash_attn_with_kvcache(q[:, row], pages, None, k[:, held:end], **cache, **options)
        assert_same(got, [tensor[:, row] for tensor in expected])
        held = end


def test_packed_queries_train_on_pages(device):
    inputs, ids, dim_v = latent_inputs(torch.float32, device)
    offsets = torch.arange(3, dtype=torch.int32, device=device)
    sequences = (offsets * QUERIES, offsets * KEYS, QUERIES, KEYS)

    def paged(q, k):
        options = {"block_table": offsets[:2, None], "key_ids": ids.flatten(0, 1), "dim_v": dim_v}
        out = flash_attn_varlen_func(q.flatten(0, 1), k, None, *sequences, **options)
        return out.unflatten(0, (2, -1))

    assert_follows(paged, partial(formula, key_ids=ids, dim_v=dim_v), inputs)


@pytest.mark.parametrize("v_in_k", [False, True])
@pytest.mark.parametrize("layout", [attention_ops.SEQ_FIRST, attention_ops.HEADS_FIRST])
def test_opcheck_accepts_the_ops(device, layout, v_in_k):
    inputs, ids, dim_v = latent_inputs(torch.float32, device)
    q, k = (x.detach().transpose(1, 1 + layout) for x in inputs.values())
    operands = [x.clone().requires_grad_() for x in (q, k)]
    operands.append(k[..., :dim_v].clone().requires_grad_(not v_in_k))
    problem = make_problem(*operands, 0.0, None, True, (-1, -1), 0.0, None, None, None)
    storage = attention_ops.Storage(layout, key_ids=ids, v_in_k=v_in_k)
    for op in (attention_ops.forward, attention_ops.with_weights):
        torch.library.opcheck(op, (*problem, *storage))
    constants = [field.detach() if torch.is_tensor(field) else field for field in problem]
    o, lse = attention_ops.forward(*constants, *storage)
    results = (o, lse, torch.randn_like(o), None, [True, True, True, False, False])
    torch.library.opcheck(attention_ops.backward, (*constants, *results, *storage))


@pytest.mark.parametrize("checkpointed", [False, True], ids=["saved", "checkpointed"])
def test_inductor_and_checkpoints_keep_every_bit(device, checkpointed):
    inputs, ids, dim_v = latent_inputs(torch.bfloat16, device, "576")

    def block(q, k):
        out, weights = latent(q * 2, k * 2, key_ids=ids, dim_v=dim_v, return_key_weights=True)
        assert not weights.requires_grad
        return torch.cat([out.flatten().float(), weights.flatten()])

    def model(q, k):
        return checkpoint(block, q, k, use_reentrant=False) if checkpointed else block(q, k)

    expected = differentiate(block, inputs)
    assert_same(differentiate(model, inputs), expected)
    assert_same(differentiate(torch.compile(model, fullgraph=True), inputs), expected)


def test_a_compiled_slice_is_right_at_every_length(device):
    def attend(q, k, ids):
        return flash_attn_func(q, k, k[..., :32], key_ids=ids)

    compiled = torch.compile(attend, fullgraph=True, dynamic=True, backend="aot_eager")
    for rows, stance in ((11, "default"), (17, "fail_on_recompile")):
        inputs = random(torch.float32, device, q=(3, rows, 4, 48), k=(3, rows, 2, 48))
        ids = draw_ids(device, 3, rows, 2, keys=rows)
        with torch.compiler.set_stance(stance):
            plain = partial(formula, key_ids=ids, dim_v=32)
            assert_follows(partial(compiled, ids=ids), plain, inputs)


def test_autocast_leaves_the_values_in_k(device):
    inputs, ids, dim_v = latent_inputs(torch.float32, device, "576")

    @torch.autocast(device, torch.bfloat16)
    def attend(q, k):
        return flash_attn_func(q, k, k[..., :dim_v], key_ids=ids)

    def by_hand(q, k):
        return latent(q.bfloat16(), k.bfloat16(), key_ids=ids, dim_v=dim_v)

    assert_same(differentiate(attend, inputs), differentiate(by_hand, inputs))


def test_torch_func_maps_over_ids(device):
    inputs, ids, dim_v = latent_inputs(torch.float32, device)

    def loss(k, ids):
        out, weights = latent(inputs["q"], k, key_ids=ids, dim_v=dim_v, return_key_weights=True)
        return out.sum(), weights

    k, both = inputs["k"], torch.stack([ids, ids.flip(1)])
    got = torch.func.vmap(torch.func.grad(loss, has_aux=True), (None, 0))(k.detach(), both)
    for member, own in enumerate(both):
        total, weights = loss(k, own)
        assert_same([x[member] for x in got], [*torch.autograd.grad(total, k), weights])


@pytest.mark.parametrize("shape", ["grouped", "576"])
def test_a_replay_reads_new_ids(gpu, dtype, shape):
    inputs, ids, dim_v = latent_inputs(dtype, gpu, shape)
    attend = partial(latent, key_ids=ids, dim_v=dim_v)
    graph, got = capture(partial(differentiate, attend, inputs))
    for _ in range(2):
        ids.random_(-3, KEYS)
        graph.replay()
        fresh = {name: x.detach().requires_grad_() for name, x in inputs.items()}
        assert_same(got, differentiate(attend, fresh))


@pytest.mark.parametrize(("queries", "slots"), [(0, 4), (3, 0)])
def test_no_queries_or_no_slots_give_zeros(device, queries, slots):
    inputs = random(torch.float32, device, q=(2, queries, 4, 16), k=(2, 5, 1, 16))
    ids = torch.zeros(2, queries, slots, dtype=torch.int32, device=device)
    got = differentiate(partial(latent, key_ids=ids, dim_v=8), inputs)
    assert got["out"].shape == (2, queries, 4, 8) and not any(map(torch.any, got.values()))


def test_an_id_past_the_keys_raises():
    inputs, ids, dim_v = latent_inputs(torch.float32, "cpu")
    ids[1, 4, 0, 2] = KEYS
    with pytest.raises(ValueError, match="key_ids names a key past"):
        latent(**inputs, key_ids=ids, dim_v=dim_v)


@pytest.mark.parametrize(
    ("changes", "kind", "message"),
    [
        ({"dim_v": None}, ValueError, "None for them and dim_v"),
        ({"v": torch.zeros(2, KEYS, 2, 32)}, ValueError, "None for them and dim_v"),
        ({"dim_v": 49}, ValueError, "dim_v is 49"),
        ({"dim_v": 0}, ValueError, "dim_v is 0"),
        ({"key_ids": torch.zeros(2, QUERIES, 3)}, ValueError, "key_ids is torch.float32"),
        ({"key_ids": torch.zeros(2, QUERIES, 4, 3).int()}, ValueError, "2 KV heads"),
        ({"key_ids": torch.zeros(QUERIES, 3).int()}, ValueError, "batch, seq_q, heads_k, slots"),
        ({"key_ids": None, "return_key_weights": True}, ValueError, "need key_ids"),
        ({"dropout_p": 0.1}, NotImplementedError, "dropout"),
        ({"bias": torch.zeros(KEYS)}, NotImplementedError, "bias"),
        ({"mask": torch.ones(KEYS).bool()}, NotImplementedError, "a boolean mask"),
    ],
)
def test_a_bad_argument_is_named(changes, kind, message):
    inputs, ids, dim_v = latent_inputs(torch.float32, "cpu")
    with pytest.raises(kind, match=message):
        flash_attn_func(**inputs | {"v": None, "key_ids": ids, "dim_v": dim_v} | changes)
