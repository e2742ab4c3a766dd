"""The forward of docs/semantics.md in PyTorch. Autograd finds every gradient."""

import torch

from .cases import GRADIENTS, HEADS, SEQUENCES

HIDDEN = float("-inf")


def scores(case, inputs, sequence, q, k):
    """[heads, queries, keys], from q and k as [heads, rows, dim]."""
    option = case.options.get
    queries, keys = q.shape[1], k.shape[1]
    pq = torch.arange(queries)[:, None] + option("q_start", 0)
    pk = torch.arange(keys)[None, :] + option("k_start", 0)
    if not option("align"):
        pq = pq + keys - queries

    s = option("scale", case.dim**-0.5) * q @ k.mT
    if softcap := option("softcap"):
        s = softcap * torch.tanh(s / softcap)
    if "bias" in inputs:
        s = s + inputs["bias"].expand(SEQUENCES, -1, -1, -1)[sequence, :, :queries, :keys]
    if "alibi" in inputs:
        s = s - inputs["alibi"][sequence, :, None, None] * (pq - pk).abs()
    if "block_mask" in inputs:
        rows = torch.arange(queries)[:, None] // option("block_q")
        columns = torch.arange(keys) // option("block_k")
        s = s.masked_fill(inputs["block_mask"][sequence][:, rows, columns] == 0, HIDDEN)
    if option("mask"):
        s = s.masked_fill(pk > pq + option("window_right", 0), HIDDEN)
    if "window_left" in case.options:
        s = s.masked_fill(
            (pk < pq - option("window_left")) & (pk >= option("sink_tokens", 0)), HIDDEN
        )
    return s


class Rounded(torch.autograd.Function):
    """Round a value to one dtype, and its gradient to another."""

    @staticmethod
    def forward(context, value, dtype, gradient_dtype):
        context.gradient_dtype = gradient_dtype
        return value.to(dtype, copy=True).double()

    @staticmethod
    def backward(context, gradient):
        return gradient.to(context.gradient_dtype).double(), None, None


def attend(case, inputs, keep, sequence, dtype):
    """One sequence's O, LSE and max_logit, with heads first."""
    q, k, v = (
        inputs[name][case.rows(side, sequence)].transpose(0, 1)
        for name, side in zip("qkv", "qkk", strict=True)
    )
    k, v = (tensor.repeat_interleave(HEADS // case.heads_k, 0) for tensor in (k, v))
    s = Rounded.apply(scores(case, inputs, sequence, q, k), torch.float64, dtype)
    sink = inputs.get("sink", torch.full((HEADS,), HIDDEN, dtype=torch.float64))
    logits = torch.cat([s, sink[:, None, None].expand(-1, s.shape[1], 1)], -1)
    # Autograd would make NaN of a row with no key and no sink.
    empty = (logits == HIDDEN).all(-1, keepdim=True)
    lse = logits.masked_fill(empty, 0).logsumexp(-1, keepdim=True)
    p = (s - lse).exp()
    if keep is not None:
        p = p * keep[sequence, :, : s.shape[1], : s.shape[2]] / (1 - case.options["dropout"])
    o = Rounded.apply(p, dtype, dtype) @ v
    return o, lse.masked_fill(empty, HIDDEN)[..., 0], s.amax(-1)


def differentiate(case, given, keep, dtype):
    """Every output and gradient in f64, with P, dP, dS and the results rounded to `dtype`."""
    inputs = {name: tensor.double().requires_grad_() for name, tensor in given.items()}
    batch, rows = given["q"].shape[:2]
    results = {"o": torch.zeros(given["d_o"].shape, dtype=torch.float64)}
    for name in ("lse", "max_logit"):
        results[name] = torch.full((batch, HEADS, rows), HIDDEN, dtype=torch.float64)
    loss = 0
    for sequence in range(SEQUENCES):
        o, lse, max_logit = attend(case, inputs, keep, sequence, dtype)
        entry, span = case.rows("q", sequence)
        loss = loss + (o.transpose(0, 1) * inputs["d_o"][entry, span]).sum()
        if "d_lse" in inputs:
            loss = (
                loss + (lse.masked_fill(lse == HIDDEN, 0) * inputs["d_lse"][entry, :, span]).sum()
            )
        results["o"][entry, span] = o.detach().transpose(0, 1).to(dtype).double()
        results["lse"][entry, :, span] = lse.detach()
        results["max_logit"][entry, :, span] = max_logit.detach()
    loss.backward()
    for name, gradient in GRADIENTS.items():
        if name in inputs:
            results[gradient] = (inputs[name].grad + given.get(gradient, 0)).to(dtype).double()
    return results
