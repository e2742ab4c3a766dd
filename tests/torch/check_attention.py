"""Compare every output and gradient with PyTorch's f64 autograd, for each option and family.

python3 tests/torch/check_attention.py build/cuda/libisograd.so
"""

import argparse
import ctypes
import sys
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "drivers" / "bench"))

import binding
from cases import CASES, make_inputs
from formula import differentiate
from library import run

KINDS = [
    *((backend, dtype) for backend in ("cuda", "portable") for dtype in ("bfloat16", "float16")),
    ("portable", "float32"),
]
# These have f32 accuracy in every dtype.
STATISTICS = ("lse", "max_logit")


def excess(name, got, exact, plain, dtype):
    """The largest error as a share of its bound; infinite for a NaN or a misplaced infinity."""
    got = got.double().cpu()
    finite = exact.isfinite()
    if got.isnan().any() or not torch.equal(got[~finite], exact[~finite]):
        return float("inf")
    got, exact, plain = (tensor.where(finite, 0) for tensor in (got, exact, plain))
    epsilon = torch.finfo(torch.float32).eps * 32
    if name not in STATISTICS:
        epsilon = max(epsilon, torch.finfo(dtype).eps)
    bound = 2 * (plain - exact).abs().max() + epsilon * exact.abs().max()
    return ((got - exact).abs().max() / bound).item()


def check(library, backend, dtype, case, expected):
    """Return the worst output's share of its bound, and its name."""
    inputs = make_inputs(case, dtype)
    got, keep, kernels = run(library, backend, case, inputs)
    on_hopper = backend == "cuda" and torch.cuda.get_device_capability() == (9, 0)
    if not all(("sm90" if on_hopper else "portable") in names for names in kernels):
        return float("inf"), f"kernels {kernels}"
    # The families share one answer, so they must export one mask too.
    if dtype not in expected:
        expected[dtype] = [differentiate(case, inputs, keep, to) for to in (torch.float64, dtype)]
    exact, plain = expected[dtype]
    return max((excess(name, got[name], exact[name], plain[name], dtype), name) for name in got)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    parser.add_argument("--only", default="", help="the cases whose names hold this")
    arguments = parser.parse_args()
    library = binding.load(arguments.library)
    library.ig_last_kernels.restype = ctypes.c_char_p
    torch.set_num_threads(1)  # the tensors are small

    print("Each figure is the worst error over its bound; at most 1 passes.")
    print(f"{'':26}", *(f"{backend + ' ' + dtype:>18}" for backend, dtype in KINDS))
    passed = failed = 0
    for name, case in CASES.items():
        if arguments.only not in name:
            continue
        expected = {}
        cells = []
        for backend, dtype in KINDS:
            try:
                share, output = check(library, backend, getattr(torch, dtype), case, expected)
            except binding.RefusedError:
                share, output = float("inf"), "refused"
            passed += share <= 1
            failed += not share <= 1
            cells.append(f"{'' if share <= 1 else 'FAILED '}{output} {share:.2f}")
        print(f"{name:26}", *(f"{cell:>18}" for cell in cells), flush=True)
    print(f"{passed} passed, {failed} failed")
    return 1 if failed or not passed else 0


if __name__ == "__main__":
    sys.exit(main())
