import os
from pathlib import Path

import binding
import isograd
import pytest
import torch

torch.set_num_threads(1)  # the tensors are small

NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
CUDA = pytest.param("cuda", marks=NEEDS_GPU)


@pytest.fixture(params=["cpu", CUDA])
def device(request):
    return request.param


@pytest.fixture(params=[CUDA])
def gpu(request):
    return request.param


@pytest.fixture(params=["cpu", CUDA, pytest.param("portable", marks=NEEDS_GPU)])
def backend(request):
    return request.param


@pytest.fixture(scope="session")
def library():
    """The package's libisograd.so, for the fields that its functions do not take."""
    packaged = Path(isograd.__file__).with_name("libisograd.so")
    return binding.load(Path(os.environ.get("ISOGRAD_LIBRARY") or packaged))


@pytest.fixture(params=[torch.float32, torch.bfloat16], ids=["f32", "bf16"])
def dtype(request):
    return request.param


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
