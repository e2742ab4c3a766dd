"""Run a case through libisograd.so."""

from itertools import accumulate

import binding
import torch
from binding import view

from .cases import GRADIENTS, HEADS, KEYS, QUERIES, SEQUENCES

GRADS_FIELDS = {name for name, _ in binding.AttentionGrads._fields_}


def integer_inputs(case):
    lists = {"rng": [-3, 1 << 40]} if "rng" in case.given else {}
    for side, used in (("q", case.used_q), ("k", case.used_k)):
        if case.storage == "padded":
            lists[f"seqlens_{side}"] = used
        if case.storage == "packed":
            lists[f"cu_seqlens_{side}"] = [0, *accumulate(used)]
    return {name: torch.tensor(values) for name, values in lists.items()}


def first_outputs(case, inputs):
    """NaN, or what `accumulate` adds to."""
    batch, rows = inputs["q"].shape[:2]
    likes = {"o": inputs["d_o"], "lse": torch.empty(batch, HEADS, rows)}
    if "max_logit" in case.given:
        likes["max_logit"] = likes["lse"]
    likes |= {gradient: inputs[name] for name, gradient in GRADIENTS.items() if name in inputs}
    dtype = torch.float32 if case.f32_outputs else None
    return {
        name: inputs.get(name, torch.full_like(like, float("nan"), dtype=dtype))
        for name, like in likes.items()
    }


def exported_mask(library, backend, attention):
    shape = (SEQUENCES, HEADS, QUERIES, KEYS)
    keep = torch.empty(shape, dtype=torch.uint8, device=binding.device_of(backend))
    binding.Call(library, "ig_attention_dropout_mask", backend, attention, view(keep))()
    return keep.cpu()


def run(library, backend, case, inputs):
    """Return the outputs by name, the dropout mask or None, and each pass's kernels."""
    outputs = first_outputs(case, inputs)
    hosts = inputs | integer_inputs(case) | outputs
    # A copy even on the CPU, or `accumulate` would change the inputs.
    tensors = {name: host.to(binding.device_of(backend), copy=True) for name, host in hosts.items()}
    attention = binding.Attention(max_seqlen_q=QUERIES, max_seqlen_k=KEYS, **case.options)
    grads = binding.AttentionGrads(accumulate=case.accumulate)
    for name, tensor in tensors.items():
        setattr(grads if name in GRADS_FIELDS else attention, name, view(tensor))

    kernels = []
    for name, structs in (("forward", [attention]), ("backward", [attention, grads])):
        call = binding.Call(library, f"ig_attention_{name}", backend, *structs)
        call()
        kernels.append(library.ig_last_kernels().decode())
        if backend != "cpu":
            torch.cuda.synchronize()
    keep = exported_mask(library, backend, attention) if "dropout" in case.options else None
    return {name: tensors[name] for name in outputs}, keep, kernels
