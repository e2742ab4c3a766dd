"""The calls that the top-k benchmark checks and times: isograd's, and FlashMLA's."""

import ctypes
import importlib
import math

import binding
import torch
from topk_problem import Problem, Tensors

FLASH_MLA_MODULE = "flash_mla"


class Pass:
    """One call of the library, and its results by name."""

    def __init__(self, call: binding.Call, results: Tensors) -> None:
        self.call = call
        self.results = results

    def run_afresh(self, workspace_byte: int) -> Tensors:
        """Run with nothing left of an earlier run, so that an unwritten element shows."""
        self.call.workspace.fill_(workspace_byte)
        for result in self.results.values():
            result.fill_(math.nan)
        self.call()
        return self.results


def _attention(problem: Problem, forward: Tensors) -> binding.Attention:
    tensors = {"q": problem.q, "k": problem.k, "v": problem.k[..., : problem.row.dv]}
    tensors |= {"key_ids": problem.ids} | problem.places
    tensors |= {name.lower(): result for name, result in forward.items()}
    return binding.Attention(**{name: binding.view(tensor) for name, tensor in tensors.items()})


def forward(library: ctypes.CDLL, backend: str, problem: Problem, *, weights: bool = False) -> Pass:
    batch, seq, heads, _ = problem.q.shape
    results = {
        "O": torch.empty_like(problem.d_o),
        "LSE": problem.q.new_empty((batch, heads, seq), dtype=torch.float32),
    }
    if weights:
        results["key_weights"] = torch.empty_like(problem.ids, dtype=torch.float32)
    attention = _attention(problem, results)
    return Pass(binding.Call(library, "ig_attention_forward", backend, attention), results)


def backward(library: ctypes.CDLL, backend: str, problem: Problem, saved: Tensors) -> Pass:
    """dv is a view of dk, so "dK" is their sum."""
    d_q, d_k = torch.empty_like(problem.q), torch.empty_like(problem.k)
    tensors = {"d_o": problem.d_o, "dq": d_q, "dk": d_k, "dv": d_k[..., : problem.row.dv]}
    grads = binding.AttentionGrads(**{name: binding.view(t) for name, t in tensors.items()})
    call = binding.Call(
        library, "ig_attention_backward", backend, _attention(problem, saved), grads
    )
    return Pass(call, {"dQ": d_q, "dK": d_k})


def flash_mla_forward(problem: Problem) -> Tensors:
    """Where slots are empty, FlashMLA is told how many are not, so that it can skip the rest."""
    o, _, _ = importlib.import_module(FLASH_MLA_MODULE).flash_mla_sparse_fwd(
        problem.q[0],
        problem.k[0],
        problem.ids[0],
        problem.scale,
        d_v=problem.row.dv,
        topk_length=problem.lengths if problem.row.ids == "indexer" else None,
    )
    return {"O": o[None]}
