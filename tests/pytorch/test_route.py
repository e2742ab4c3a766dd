import re
import threading

import isograd
import pytest
import torch
import transformers
from common import assert_same, differentiate, random
from models import TOKENS, make_model, token_ids
from torch._inductor.utils import run_and_get_code
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

ENTRIES = 4096
ATOMIC = re.compile(r"atomic_add(_vec)?[(<]")


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def sums(x, ids):
    """Each use of `x`, [2, 8], adds ENTRIES ones in one of the two passes."""
    ones, wide = x.new_ones(ENTRIES, 8), ids[:, None].expand(-1, 8)
    weights = x.new_ones(ENTRIES)
    return {
        "embedding": lambda: functional.embedding(ids, x),
        "embedding_bag": lambda: functional.embedding_bag(
            ids, x, ids[:1] * 0, mode="sum", per_sample_weights=weights
        ),
        "index_add": lambda: x.index_add(0, ids, ones),
        "index_add_": lambda: (x * 1).index_add_(0, ids, ones, alpha=2),
        "index_select": lambda: x.index_select(0, ids),
        "scatter_add": lambda: x.scatter_add(0, wide, ones),
        "scatter_add_": lambda: (x * 1).scatter_add_(0, wide, ones),
        "scatter_reduce": lambda: x.scatter_reduce(0, wide, ones, "sum", include_self=False),
        "mean": lambda: (x * 1).scatter_reduce_(0, wide, ones, "mean"),
        "gather": lambda: x.gather(0, wide),
        "narrow": lambda: x.gather(0, wide[:, :1]),
        "constant": lambda: x * torch.zeros_like(x).index_add_(0, ids, ones),
    }


NAMES = {"index_select": "index_add", "gather": "scatter_add", "mean": "scatter_reduce"}
NAMES |= {"narrow": "scatter_add", "constant": "index_add"}


def both_passes(function, x):
    x = x.clone().requires_grad_()
    out = function(x)
    return out, *torch.autograd.grad(out, x, torch.ones_like(out))


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize("name", sums(torch.zeros(2, 8), torch.zeros(ENTRIES)))
def test_each_sum_is_rounded_once(device, name, compiled):
    ids = torch.ones(ENTRIES, dtype=torch.int64, device=device)
    x = torch.ones(2, 8, device=device)

    def function(x):
        return sums(x, ids)[name]()

    expected = [result.bfloat16() for result in both_passes(function, x)]
    run = torch.compile(function, fullgraph=True, backend="aot_eager") if compiled else function
    with isograd.route(devices=[device]) as routing:
        assert_same(list(both_passes(run, x.bfloat16())), expected)
    assert NAMES.get(name, name.rstrip("_")) in routing.taken and not routing.left


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_attention_is_ours_inside_and_pytorchs_after(device, mode):
    def attend(function):
        torch.manual_seed(1)
        with mode():
            x = torch.randn(2, 2, 40, 64, device=device)
            return function(x, x, x, None, 0.5, True, scale=0.1)

    theirs, ours = functional.scaled_dot_product_attention, isograd.scaled_dot_product_attention
    before = attend(theirs)
    with isograd.route(devices=[device]):
        assert_same(attend(theirs), attend(ours))
    assert_same(attend(theirs), before)
    assert not torch.equal(before, attend(ours))


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Embedding(9, 32)
        self.layer = torch.nn.TransformerEncoderLayer(32, 2, 32, 0.0, batch_first=True)

    def forward(self, ids):
        return self.layer(self.embed(ids))[:, ids[0]].square().mean()


def gradients(model, *inputs, **named):
    model.zero_grad()
    result = model(*inputs, **named)
    (result if torch.is_tensor(result) else result.loss).backward()
    return {name: p.grad for name, p in model.named_parameters() if p.grad is not None}


def test_inductor_keeps_no_atomic_add_and_its_caches_tell_the_difference(device):
    model, ids = Block().to(device), torch.randint(9, (2, 30), device=device)
    model.compile(fullgraph=True)
    expected, code = run_and_get_code(gradients, model, ids)
    assert "ops.isograd" not in "".join(code)
    assert device == "cpu" or ATOMIC.search("".join(code))
    with pytest.warns(UserWarning, match="compiled again"):
        routing = isograd.route(model)
    with routing:
        got, code = run_and_get_code(gradients, model, ids)
    # Inductor traces an index_add of its own when it first sets up its patterns.
    assert routing.taken - {"index_add"} == {"attention", "embedding", "index_put"}
    assert not routing.left
    assert not ATOMIC.search("".join(code)) and "ops.isograd.attention_backward" in "".join(code)
    torch.testing.assert_close(got, expected)
    with isograd.route(model), torch.compiler.set_stance("fail_on_recompile"):
        assert_same(gradients(model, ids), got)


def test_the_report_is_the_same_from_the_compilers_caches(device):
    def function(x):
        return torch.view_as_complex(x)[ids].real + functional.embedding(ids, x).sum()

    ids, reports = torch.zeros(4, dtype=torch.int64, device=device), []
    for _ in range(2):
        torch.compiler.reset()
        with isograd.route(devices=[device]) as routing, pytest.warns(match="complex64"):
            both_passes(torch.compile(function, fullgraph=True), torch.ones(3, 2, device=device))
        reports.append((routing.taken - {"index_add"}, set(routing.left)))
    assert reports == [({"embedding"}, {"index_put"})] * 2
    assert torch._functorch.config.enable_autograd_cache


class HandWrittenAttention(torch.nn.Module):
    def forward(self, x):
        return (x @ x.mT).softmax(-1) @ x


def test_what_is_left_runs_as_before_and_is_named(device):
    x, ids = torch.randn(4, 600, device=device), torch.tensor([0, 1, 1, 3], device=device)

    def run():
        bags = functional.embedding_bag(ids[None], x, mode="max")
        product = x.scatter_reduce(0, ids[:1, None], x, "prod")
        return bags, product, functional.scaled_dot_product_attention(x, x, x)

    expected = run()
    with pytest.warns(UserWarning, match="could not take over") as caught:
        routing = isograd.route(HandWrittenAttention(), devices=[device])
        with routing:
            assert_same([run(), run()], [expected] * 2)
    assert len(caught) == len(routing.left) == 4 and not routing.taken
    for words in ("HandWrittenAttention: it computes", "mode is 'max'", "'prod'", "the limits are"):
        assert words in str(routing)


def test_a_compiled_call_past_a_limit_is_left_too(device):
    def run(wide, z, ids):
        return functional.scaled_dot_product_attention(wide, wide, wide), z.index_add(0, ids, z)

    z = torch.randn(3, dtype=torch.complex64, device=device)
    inputs = (torch.randn(4, 600, device=device), z, torch.arange(3, device=device))
    expected = run(*inputs)
    with isograd.route(devices=[device]) as routing, pytest.warns(match="could not take over"):
        got = torch.compile(run, fullgraph=True, backend="aot_eager")(*inputs)
    torch.testing.assert_close(got, expected)
    assert {"attention", "index_add"} <= routing.left.keys() and not routing.taken


def test_empty_indices_and_strides_are_as_in_pytorch(device):
    x, none = torch.randn(4, 3, device=device).T, torch.zeros(0, 4, device=device).long()

    def run():
        leaf, ids = x.clone().requires_grad_(), torch.arange(3, device=device)
        return [
            x.scatter_add(0, none, x),
            x.scatter_reduce(0, none, x, "mean"),
            isograd.scatter_add_(x.clone(), 0, none, x),
            *torch.autograd.grad(leaf.gather(0, none).sum(), leaf),
            x.index_add(0, ids, x),
            x.scatter_add(0, ids[:, None], x),
        ]

    expected = run()
    with isograd.route(devices=[device]):
        torch.testing.assert_close(run(), expected, check_stride=True)


def test_a_count_of_ids_may_depend_on_data(device):
    def function(x):
        ids = (x[:, 0] > 0).nonzero()
        picked = x.gather(0, ids.expand(-1, 4)) + x[ids[:, 0]]
        return x.index_add(0, ids[:, 0], picked)

    inputs = random(torch.float32, device, x=(9, 4))
    expected = differentiate(function, inputs)
    with isograd.route(devices=[device]) as routing:
        got = differentiate(torch.compile(function, fullgraph=True, backend="aot_eager"), inputs)
    torch.testing.assert_close(got, expected)
    assert routing.taken == {"index_add", "index_put", "scatter_add"}


def test_the_math_backend_keeps_its_second_derivative(device):
    def penalty(x):
        with sdpa_kernel(SDPBackend.MATH):
            out = functional.scaled_dot_product_attention(x, x, x)
        return torch.autograd.grad(out.square().sum(), x, create_graph=True)[0]

    inputs = random(torch.float32, device, x=(1, 2, 5, 8))
    expected = differentiate(penalty, inputs)
    with isograd.route(devices=[device]), pytest.warns(match="math backend"):
        assert_same(differentiate(penalty, inputs), expected)


class Weighing(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.heads = torch.nn.MultiheadAttention(8, 2)

    def forward(self, x):
        return self.heads(x, x, x)


def test_attention_that_passes_the_dispatcher_by_is_named(device):
    sizes = {"vocab_size": 9, "n_embd": 8, "n_layer": 1, "n_head": 2, "rotary_dim": 2}
    gptj = transformers.GPTJModel(transformers.GPTJConfig(**sizes))
    watched = make_model("llama", "eager", output_attentions=True)
    block = Block().to(device).eval()
    with pytest.warns(match="could not take over"):
        routing = isograd.route(torch.nn.ModuleList([Weighing(), gptj, watched]), devices=[device])
        with routing, torch.no_grad():
            block(torch.zeros(1, 3, device=device).long())
            assert len(watched(token_ids(1, 4)).attentions) == 2
    named = {"Weighing", "GPTJAttention", "LlamaModel", "_transformer_encoder_layer_fwd.default"}
    assert named <= routing.left.keys()


def test_every_stack_is_switched_until_the_last_routing_closes():
    config = transformers.T5Config(d_model=8, d_ff=8, num_layers=1, vocab_size=64)
    model = transformers.AutoModelForSeq2SeqLM.from_config(config, attn_implementation="eager")
    parts = (model, model.encoder, model.decoder)
    routings = [isograd.route(model), isograd.route(model)]
    for routing in routings:
        assert [part.config._attn_implementation for part in parts] == ["isograd"] * 3
        routing.close()
    assert [part.config._attn_implementation for part in parts] == ["eager"] * 3


def test_a_wrong_call_gets_pytorchs_error(device):
    x = torch.zeros(3, 4, device=device)
    with isograd.route(devices=[device]) as routing, pytest.raises(RuntimeError, match="index_add"):
        x.index_add(0, x[:2, 0].long(), x)
    assert not routing.left


def test_dropout_under_a_memory_budget_is_left(device):
    def attend(x):
        return functional.scaled_dot_product_attention(x, x, x, dropout_p=0.5)

    budget = torch._functorch.config.patch(activation_memory_budget=0.5)
    with isograd.route(devices=[device]) as routing, budget, pytest.warns(match="memory budget"):
        compiled = torch.compile(attend, fullgraph=True, backend="aot_eager")
        differentiate(compiled, random(torch.float32, device, x=(1, 1, 8, 8)))
    assert "attention" in routing.left and "attention" not in routing.taken


def test_routings_close_in_any_order_and_hold_in_every_thread(device):
    def add():
        x.index_add(0, x[:, 0].long(), x)

    x = torch.zeros(3, 4, device=device)
    first, second = isograd.route(devices=[device]), isograd.route(devices=[device])
    first.close()
    thread = threading.Thread(target=add)
    thread.start()
    thread.join()
    second.close()
    assert (first.taken, second.taken) == (set(), {"index_add"})
    assert torch.compiler.config.cache_key_tag == ""


def test_torch_func_passes_through(device):
    x = torch.randn(1, 2, 9, 8, device=device)

    def gradient(attend):
        return torch.func.grad(lambda x: attend(x, x, x).square().sum())(x)

    with isograd.route(devices=[device]):
        got = gradient(functional.scaled_dot_product_attention)
    assert_same(got, gradient(isograd.scaled_dot_product_attention))


def make_bert():
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=64, num_hidden_layers=1, **sizes)
    return transformers.BertForMaskedLM(config)


@pytest.mark.parametrize("family", ["llama", "bert"])
def test_a_compiled_step_repeats_every_gradient(device, family):
    model = make_bert() if family == "bert" else make_model(family, "sdpa", num_hidden_layers=1)
    model.to(device).compile(fullgraph=True)
    ids = token_ids(64 if device == "cuda" else 2, TOKENS).to(device)

    def step():
        torch.manual_seed(1)
        return gradients(model, input_ids=ids, labels=ids, use_cache=False)

    with isograd.route(torch.nn.Sequential(model)) as routing:
        assert model.config._attn_implementation == "isograd"
        first, code = run_and_get_code(step)
        for _ in range(9):
            assert_same(step(), first)
    assert not ATOMIC.search("".join(code)) and not routing.left
    assert model.config._attn_implementation == "sdpa"
