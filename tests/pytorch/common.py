"""Seeded inputs, attention in plain PyTorch, and the tests' calls of the judge."""

import torch

from support import judge

HIDDEN = float("-inf")


def random(dtype, device="cpu", **shapes):
    """Tensors by name, with the same values on every device."""
    return {
        name: torch.randn(shape).to(device, dtype).requires_grad_()
        for name, shape in shapes.items()
    }


def small_inputs(dtype, device, queries=24):
    q, kv = (2, queries, 4, 64), (2, 40, 2, 64)
    return random(dtype, device, q=q, k=kv, v=kv, sinks=(4,), bias=(1, 4, queries, 40))


def converted(tensors, *where):
    return {name: tensor.detach().to(*where).requires_grad_() for name, tensor in tensors.items()}


def differentiate(function, inputs):
    """The output, as "out", and each input's gradient, for a d_out that its shape decides."""
    out = function(**inputs)
    d_out = (torch.arange(out.numel(), device=out.device) * 37 % 101 - 50) / 64
    gradients = torch.autograd.grad(out, list(inputs.values()), d_out.view(out.shape).to(out.dtype))
    return {"out": out.detach(), **dict(zip(inputs, gradients, strict=True))}


def plain_logits(
    q,
    k,
    softmax_scale=None,
    causal=False,
    window_size=(-1, -1),
    softcap=0.0,
    alibi_slopes=None,
    sinks=None,
    bias=None,
):
    """[batch, heads, queries, keys + 1], where the last is the sink."""
    k = k.repeat_interleave(q.shape[2] // k.shape[2], 2)
    scale = q.shape[3] ** -0.5 if softmax_scale is None else softmax_scale
    s = torch.einsum("bqhd,bkhd->bhqk", q, k) * scale
    ahead = torch.arange(k.shape[1]) - torch.arange(k.shape[1] - q.shape[1], k.shape[1])[:, None]
    if softcap > 0:
        s = softcap * torch.tanh(s / softcap)
    if bias is not None:
        s = s + bias.to(s.dtype)
    if alibi_slopes is not None:
        s = s - (alibi_slopes.cpu()[..., None, None] * ahead.abs()).to(s.dtype)
    left, right = window_size[0], 0 if causal else window_size[1]
    s = s.masked_fill((left >= 0) & (ahead < -left) | (right >= 0) & (ahead > right), HIDDEN)
    sinks = s.new_full((1,), HIDDEN) if sinks is None else sinks.to(s.dtype)
    return torch.cat([s, sinks[:, None, None].expand(*s.shape[:3], 1)], -1)


def plain_attention(q, k, v, kept=1, **options):
    """On the CPU, in q's type. `kept` is dropout's factor for each score."""
    logits = plain_logits(q, k, **options)
    empty = (logits == HIDDEN).all(-1, keepdim=True)
    p = logits.masked_fill(empty, 0).softmax(-1).masked_fill(empty, 0)[..., :-1] * kept
    v = v.repeat_interleave(q.shape[2] // v.shape[2], 2)
    return torch.einsum("bhqk,bkhd->bqhd", p.to(v.dtype), v)


def assert_accurate(got, exact, plain, dtype):
    """Judge each tensor. Its rows are taken in one run, so that blocks are full."""
    assert got.keys() == exact.keys()
    for name, truth in exact.items():
        assert got[name].shape == truth.shape, name
        rows = [t.reshape(-1, truth.shape[-1]) for t in (got[name], truth, plain[name])]
        judge.require_accurate(name, rows[0], rows[1], dtype, plain=rows[2])


def assert_follows(function, formula, inputs):
    """Hold a function's output and gradients to those of a formula in f64."""
    got = differentiate(function, inputs)
    exact = differentiate(formula, converted(inputs, "cpu", torch.float64))
    plain = differentiate(formula, converted(inputs, "cpu"))
    assert_accurate(got, exact, plain, got["out"].dtype)


def assert_same(got, expected):
    torch.testing.assert_close(got, expected, rtol=0, atol=0)
