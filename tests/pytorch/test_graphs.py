"""Streams and CUDA graphs."""

from functools import partial

import torch
from common import assert_same, converted, differentiate, random, small_inputs
from isograd import embedding, flash_attn_func, flash_attn_varlen_func


def capture(step):
    """Return the graph, and the tensors that its replays write."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        return graph, step()


def test_a_replay_reads_new_ids_and_lengths(gpu, dtype):
    ids = torch.zeros(300, dtype=torch.int64, device=gpu)
    offsets = torch.tensor([0, 100, 200, 300], dtype=torch.int32, device=gpu)

    def model(table, sinks):
        q, k, v = embedding(ids, table).view(300, 3, 2, 64).unbind(1)
        return flash_attn_varlen_func(q, k, v, offsets, offsets, 200, 200, causal=True, sinks=sinks)

    inputs = random(dtype, gpu, table=(50, 384), sinks=2)
    graph, got = capture(partial(differentiate, model, inputs))
    for lengths in ([0, 7, 190, 300], [0, 200, 200, 290]):
        ids.random_(50)
        offsets.copy_(torch.tensor(lengths))
        graph.replay()
        assert_same(got, differentiate(model, converted(inputs)))


def test_replays_draw_the_masks_that_eager_calls_would(gpu, dtype):
    inputs = small_inputs(dtype, gpu)
    attend = partial(flash_attn_func, dropout_p=0.5)
    torch.manual_seed(1)
    expected = [differentiate(attend, converted(inputs)) for _ in range(3)]
    assert not torch.equal(expected[0]["out"], expected[1]["out"])
    graph, got = capture(partial(differentiate, attend, inputs))
    torch.manual_seed(1)
    for step in expected:
        graph.replay()
        assert_same(got, step)


def test_inductors_graphs_draw_fresh_masks_that_the_backward_sees(gpu):
    compiled = torch.compile(flash_attn_func, fullgraph=True, mode="reduce-overhead")
    # Equal scores and one-hot values make the output and dV each show the mask.
    q = torch.zeros(1, 64, 1, 64, device=gpu)
    identity = torch.eye(64, device=gpu).view(q.shape)
    masks = set()
    for _ in range(5):
        torch.compiler.cudagraph_mark_step_begin()
        v = identity.clone().requires_grad_()
        out = compiled(q, q, v, 0.5)
        kept = out.view(64, 64) != 0
        (dv,) = torch.autograd.grad(out, v, identity)
        assert torch.equal(dv.view(64, 64).T != 0, kept)
        masks.add(tuple(kept.flatten().tolist()))
    assert len(masks) == 5
    assert torch._dynamo.utils.counters["inductor"]["cudagraph_skips"] == 0
