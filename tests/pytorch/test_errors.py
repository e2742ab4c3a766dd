import subprocess
import sys

import pytest
import torch
from common import small_inputs
from isograd import embedding, flash_attn_func, flash_attn_varlen_func

SEEN = torch.ones(24, 40, dtype=torch.bool)
BAD_ARGUMENTS = [
    ({"q": torch.zeros(24, 4, 64)}, ValueError, "q has 3 axes"),
    ({"q": torch.zeros(2, 24, 3, 64)}, ValueError, "expected a divisor of heads_q, 3"),
    ({"k": torch.zeros(2, 40, 2, 64).half()}, ValueError, "k.dtype is f16; expected f32"),
    ({"k": torch.zeros(2, 40, 2, 64).short()}, ValueError, "k is torch.int16"),
    ({"v": torch.zeros(2, 40, 2, 513)}, NotImplementedError, "the limits are 1 to 512"),
    ({"sinks": torch.zeros(())}, ValueError, "sink has 0 axes"),
    ({"sinks": torch.zeros(2)}, ValueError, r"sink.shape\[0\] \(heads_q\) is 2"),
    ({"bias": torch.zeros(24, 40).bool()}, ValueError, "bias is torch.bool"),
    ({"bias": torch.zeros(24, 39)}, ValueError, r"\(seq_k\) is 39; expected 40"),
    ({"bias": torch.zeros(1, 1, 1, 24, 40)}, ValueError, "bias has 5 axes"),
    ({"alibi_slopes": torch.ones(4, requires_grad=True)}, NotImplementedError, "no gradient"),
    ({"dropout_p": 1.0}, ValueError, "dropout is 1"),
    ({"softcap": float("nan")}, ValueError, "softcap is nan"),
    (
        {"mask": torch.zeros(24, 40)},
        ValueError,
        "mask is torch.float32; expected a tensor of bools",
    ),
    ({"mask": torch.zeros(24, 39).bool()}, ValueError, r"block_mask.shape\[3\].* is 39"),
    ({"block_mask": torch.ones(3, 5).bool()}, ValueError, "block_size need each other"),
    ({"block_mask": torch.ones(3, 5).bool(), "block_size": (8, 0)}, ValueError, "block_size is"),
    ({"block_mask": [[True]], "block_size": 64}, ValueError, "block_mask is a list"),
    ({"mask": SEEN, "block_mask": SEEN, "block_size": 1}, ValueError, "not both"),
    ({"key_ranges": torch.zeros(40, 3).int()}, ValueError, r"key_ranges.shape\[3\]"),
]


@pytest.mark.parametrize(("change", "error", "words"), BAD_ARGUMENTS)
def test_a_bad_argument_is_named(change, error, words):
    with pytest.raises(error, match=words):
        flash_attn_func(**small_inputs(torch.float32, "cpu") | change)


@pytest.mark.parametrize("name", ["q", "k", "sinks", "bias"])
def test_tensors_on_two_devices_are_refused(gpu, name):
    inputs = small_inputs(torch.float32, gpu)
    with pytest.raises(ValueError, match=r"is on (cpu|cuda:0); expected"):
        flash_attn_func(**inputs | {name: inputs[name].cpu()})


@pytest.mark.parametrize("name", ["k", "v", "sinks", "bias", "key_ids"])
def test_one_meta_tensor_is_refused(name):
    inputs = small_inputs(torch.float32, "cpu")
    if name == "key_ids":
        inputs |= {"bias": None, name: torch.zeros(2, 24, 3).int()}
    with pytest.raises(ValueError, match="on cpu and meta; expected one device"):
        flash_attn_func(**inputs | {name: inputs[name].to("meta")})


def test_meta_ids_into_a_real_table_are_refused():
    with pytest.raises(ValueError, match="on cpu and meta; expected one device"):
        embedding(torch.zeros(3, dtype=torch.long, device="meta"), torch.ones(4, 2))


def test_a_second_derivative_is_refused():
    inputs = small_inputs(torch.float32, "cpu")
    (dq,) = torch.autograd.grad(flash_attn_func(**inputs).sum(), inputs["q"], create_graph=True)
    with pytest.raises(RuntimeError, match="no autograd formula"):
        dq.sum().backward()


def test_a_result_that_does_not_fit_is_out_of_memory(device):
    q = torch.zeros(1, 1, 1, 8, device=device).expand(2**20, 2**20, 8, 8)
    with pytest.raises(torch.OutOfMemoryError, match="isograd could not allocate"):
        flash_attn_func(q, q, q)


@pytest.mark.parametrize("offsets", [[-1, 2, 6], [0, 3, 2], [0, 3, 7], [0, 5, 6], None], ids=str)
def test_bad_lengths_raise_on_the_cpu(offsets):
    rows, offsets = torch.zeros(6, 1, 8), offsets and torch.tensor(offsets)
    with pytest.raises(ValueError, match="cu_seqlens_q and cu_seqlens_k must"):
        flash_attn_varlen_func(rows, rows, rows, offsets, offsets, 4, 4)


@pytest.mark.parametrize(
    ("ids", "options", "error", "words"),
    [
        ([5], {}, IndexError, "outside the embedding's 5 rows"),
        ([-1], {}, IndexError, "outside the embedding's 5 rows"),
        ([0.0], {}, ValueError, "ids.dtype is f32"),
        ([0], {"padding_idx": 5}, ValueError, "padding_idx is 5"),
        ([0], {"sparse": True}, NotImplementedError, "sparse"),
        ([0], {"max_norm": 1.0}, NotImplementedError, "max_norm"),
    ],
)
def test_a_bad_embedding_call_is_named(ids, options, error, words):
    with pytest.raises(error, match=words):
        embedding(torch.tensor(ids), torch.zeros(5, 8), **options)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("embedding(ids, rows[:, 0])", "outside the embedding's 6 rows"),
        ("flash_attn_varlen_func(rows, rows, rows, ids, ids, 7, 7)", "cu_seqlens_k must"),
    ],
    ids=["ids", "lengths"],
)
def test_bad_data_trips_a_device_assertion(gpu, call, words):
    # In a process of its own, since the assertion ends CUDA's context.
    program = f"""
import torch, isograd
rows, ids = torch.zeros(6, 1, 8, device="{gpu}"), torch.tensor([0, 7], device="{gpu}")
isograd.{call}
torch.cuda.synchronize()
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode != 0 and words in result.stderr + result.stdout, result.stderr
