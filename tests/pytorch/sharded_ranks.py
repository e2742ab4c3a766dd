"""What each of four ranks checks for test_sharded.py. The CPU reference is exact under sharding."""

from functools import partial

import isograd
import pytest
import torch
from common import assert_same, differentiate, random
from models import TOKENS, make_model, token_ids
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

close = partial(torch.testing.assert_close, rtol=1e-4, atol=1e-5)


def whole(tensor):
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def check_function(function, inputs, mesh, placements, run=None):
    """Inputs without placements stay plain tensors. Returns the output's placements."""
    torch.manual_seed(1)
    expected = differentiate(function, inputs)
    parts = {
        name: distribute_tensor(x.detach(), mesh, placements[name]).requires_grad_()
        if name in placements
        else x
        for name, x in inputs.items()
    }
    found = []

    def gathered(**given):
        found.append((run or function)(**given))
        return found[0].full_tensor()

    torch.manual_seed(1)
    got = {name: whole(x) for name, x in differentiate(gathered, parts).items()}
    assert_same(got["out"], expected["out"])
    close(got, expected)
    return found[0].placements


def check_attention(mesh):
    both, repeated = [Shard(0), Shard(2)], [Shard(0), Replicate()]
    attend = partial(isograd.flash_attn_func, dropout_p=0.3, causal=True)
    for heads, heads_k, kv in ((4, 2, both), (4, 1, repeated), (9, 3, repeated), (3, 3, both)):
        shapes = {"q": (3, 9, heads, 8), "k": (3, 11, heads_k, 8), "v": (3, 11, heads_k, 8)}
        inputs = random(torch.float32, **shapes, sinks=heads, bias=(1, heads, 9, 11))
        assert check_function(attend, inputs, mesh, {"q": both, "k": kv, "v": kv}) == tuple(both)
    # A sharded sequence is gathered.
    check_function(attend, inputs, mesh, dict.fromkeys("qkv", (Shard(1), Shard(2))))

    sdpa = partial(isograd.scaled_dot_product_attention, attn_mask=torch.rand(2, 1, 9, 9) < 0.7)
    inputs = random(torch.float32, **dict.fromkeys(("query", "key", "value"), (2, 4, 9, 8)))
    placements = dict.fromkeys(inputs, (Shard(0), Shard(1)))
    for run in (sdpa, torch.compile(sdpa, fullgraph=True, backend="aot_eager")):
        assert check_function(sdpa, inputs, mesh, placements, run) == placements["query"]

    offsets = torch.tensor([0, 4, 9])

    def packed(q):
        return isograd.flash_attn_varlen_func(q, q, q, offsets, offsets, 5, 5, 0.3)

    check_function(packed, random(torch.float32, q=(9, 4, 8)), mesh, {"q": [Shard(1)] * 2})


def check_top_k(mesh):
    """Ranks have KV heads of their own, share one, or share several."""
    for heads, heads_k in ((4, 2), (4, 1), (9, 3)):
        inputs = random(torch.float32, q=(3, 9, heads, 8), k=(3, 11, heads_k, 8))
        ids = torch.randint(-1, 11, (3, 9, heads_k, 5))
        attend = partial(isograd.flash_attn_func, v=None, dim_v=6, key_ids=ids)
        placements = {"q": [Shard(0), Shard(2)], "k": [Shard(0), Replicate()]}
        check_function(attend, inputs, mesh, placements)
        parts = {n: distribute_tensor(x.detach(), mesh, placements[n]) for n, x in inputs.items()}
        weigh = partial(attend, return_key_weights=True)
        if heads_k == 3:
            with pytest.raises(NotImplementedError, match="3 KV heads on 2 ranks"):
                weigh(**parts)
        else:
            close(weigh(**parts)[1].full_tensor(), weigh(**inputs)[1])


def check_embedding(mesh):
    ids = torch.randint(9, (4, 6))
    for style in (ColwiseParallel(), RowwiseParallel(input_layouts=Replicate())):
        for options in ({}, {"padding_idx": 6}, {"scale_grad_by_freq": True}):
            theirs, ours = torch.nn.Embedding(9, 8, **options), isograd.Embedding(9, 8, **options)
            torch.nn.init.normal_(theirs.weight)
            ours.load_state_dict(theirs.state_dict())
            parallelize_module(ours, mesh["heads"], style)
            out, expected = ours(ids), theirs(ids)
            out.square().sum().backward()
            expected.square().sum().backward()
            close(whole(ours.weight.grad), theirs.weight.grad)
            if isinstance(style, ColwiseParallel):
                expected = expected.chunk(2, -1)[mesh.get_local_rank("heads")]
            assert_same(out + 0, expected)

    def embed(table):
        is_sharded = hasattr(table, "placements")
        own = distribute_tensor(ids, mesh, [Shard(0), Replicate()]) if is_sharded else ids
        return isograd.embedding(own, table)

    inputs = random(torch.float32, table=(9, 8))
    check_function(embed, inputs, mesh, {"table": [Replicate(), Shard(1)]})


def check_model(mesh):
    """FSDP along one axis, and heads along the other."""
    ids, used = token_ids(2, TOKENS), torch.arange(TOKENS) >= torch.tensor([[0], [7]])
    expected, model = make_model("llama", "eager"), make_model("llama", "sdpa")
    plan = {f"self_attn.{name}_proj": ColwiseParallel() for name in "qkv"}
    for layer in model.model.layers:
        parallelize_module(layer, mesh["heads"], plan | {"self_attn.o_proj": RowwiseParallel()})
        fully_shard(layer, mesh=mesh["batch"])
    fully_shard(model, mesh=mesh["batch"])

    def step(model, rows):
        logits = model(ids[rows], used[rows]).logits
        (logits[used[rows]].square().sum() / len(rows) / 100).backward()
        return {name: whole(parameter.grad) for name, parameter in model.named_parameters()}

    with isograd.route(model, devices=["cpu"]) as routing:
        got = step(model, [mesh.get_local_rank("batch")])
    assert routing.taken == {"attention", "embedding"} and not routing.left
    close(got, step(expected, [0, 1]), atol=1e-3)


def run(rank, store):
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=4)
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("batch", "heads"))
    for check in (check_attention, check_top_k, check_embedding, check_model):
        torch.manual_seed(0)
        check(mesh)
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
    store.with_name(f"passed {rank}").touch()
