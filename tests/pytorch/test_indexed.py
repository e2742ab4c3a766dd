"""index_add and scatter_add, on drawn shapes, against PyTorch's in f64."""

from functools import partial
from random import Random

import isograd
import pytest
import torch
from common import assert_same, differentiate
from isograd.indexed import index_accumulate


def whole_numbers(draw, shape, device):
    """Their sums are exact. The axes lie in memory in any order."""
    order = draw.sample(range(len(shape)), len(shape))
    values = torch.empty_permuted(shape, order, device=device).random_(-9, 9)
    return values.requires_grad_()


def draw_index_add(draw):
    shape = [draw.randint(1, 4) for _ in range(draw.randint(1, 4))]
    dim, count = draw.randrange(-len(shape), len(shape)), draw.randint(0, 9)
    index = torch.randint(shape[dim], (count,), dtype=draw.choice([torch.int32, torch.int64]))
    source = list(shape)
    source[dim] = count
    return "index_add", shape, dim, index, source, {"alpha": draw.choice([1, -0.5])}


def draw_scatter_add(draw):
    shape = [draw.randint(1, 4) for _ in range(draw.randint(1, 4))]
    dim = draw.randrange(-len(shape), len(shape))
    sizes = [size if draw.random() < 0.8 else draw.randint(1, size) for size in shape]
    sizes[dim] = draw.randint(1, 9)
    index = torch.randint(shape[dim], [draw.choice([1, size]) for size in sizes])
    return "scatter_add", shape, dim, index, sizes, {}


@pytest.mark.parametrize("draw_call", [draw_index_add, draw_scatter_add])
def test_every_form_gives_pytorchs_sums_and_gradients(device, draw_call):
    draw = Random(1)
    for _ in range(150):
        name, shape, dim, index, sizes, options = draw_call(draw)
        index = index.to(device).expand(sizes if name == "scatter_add" else -1)
        inputs = {"x": whole_numbers(draw, shape, device), "y": whole_numbers(draw, sizes, device)}

        def call(function, x, y, dim=dim, index=index, options=options):
            return function(x * 1, dim, index, y, **options)

        expected = differentiate(partial(call, getattr(torch, name)), inputs)
        for function in (getattr(isograd, name), getattr(isograd, f"{name}_")):
            assert_same(differentiate(partial(call, function), inputs), expected)
        with torch.no_grad():
            version = inputs["x"]._version
            assert function(inputs["x"], dim, index, inputs["y"], **options) is inputs["x"]
            assert_same(inputs["x"], expected["out"])
            assert inputs["x"]._version > version


def test_an_accumulating_index_put_gives_pytorchs_sums(device):
    draw = Random(2)
    for _ in range(100):
        shape = [draw.randint(1, 4) for _ in range(draw.randint(1, 4))]
        axes = draw.sample(range(len(shape)), draw.randint(1, len(shape)))
        indices = [
            torch.randint(-size, size, draw.choice([(3, 5), (5,), (3, 1)]), device=device)
            if axis in axes
            else None
            for axis, size in enumerate(shape)
        ]
        x = whole_numbers(draw, shape, device).detach()
        values = torch.ops.aten.index(x, indices).random_(9)
        expected = torch.ops.aten.index_put(x, indices, values, True)
        assert_same(index_accumulate(x, indices, values), expected)


def test_scalars_integers_and_a_larger_source_work(device):
    zero, x = torch.zeros((), dtype=torch.int64, device=device), torch.tensor(2.0, device=device)
    assert isograd.index_add(x, 0, zero, x) == 4 and isograd.scatter_add(x, 0, zero, x) == 4
    index, counts = torch.tensor([1, 1], device=device), torch.arange(3, device=device)
    assert isograd.index_add(counts, 0, index, index).tolist() == [0, 3, 2]
    assert isograd.scatter_add(counts.float(), 0, index, counts + 1.0).tolist() == [0, 4, 2]


@pytest.mark.parametrize("name", ["index_add", "scatter_add"])
def test_a_hot_row_is_rounded_once_and_compiles_to_the_same_bits(device, name):
    torch.compiler.reset()
    index = torch.ones(4096, dtype=torch.int64, device=device)
    index = index[:, None].expand(-1, 8) if name == "scatter_add" else index
    x, ones = (torch.ones(rows, 8, dtype=torch.bfloat16, device=device) for rows in (2, 4096))
    function = getattr(isograd, f"{name}_")
    for run in (function, torch.compile(function, fullgraph=True, backend="aot_eager")):
        table = x * 32
        run(table, 0, index, ones)
        assert table.tolist() == [[32] * 8, [4128] * 8]


@pytest.mark.parametrize("bad", [-1, 3])
@pytest.mark.parametrize("dim", [0, 1, 2])
def test_an_index_outside_its_axis_reaches_no_other_row(dim, bad):
    x = torch.zeros(3, 3, 3)
    index = torch.zeros(3, 3, 3, dtype=torch.int64)
    index[1, 1, 1] = bad
    with pytest.raises(IndexError, match="past the end of its axis"):
        isograd.scatter_add(x, dim, index, x)
    with pytest.raises(IndexError, match="past the end of its axis"):
        isograd.index_add(x, dim, index[1, 1], x)


def test_a_bad_call_is_named():
    x, index = torch.zeros(3, 4), torch.zeros(2, dtype=torch.int64)
    with pytest.raises(ValueError, match=r"expected one axis, and \(2, 4\)"):
        isograd.index_add(x, 0, index, x)
    with pytest.raises(ValueError, match=r"source is torch\.float64"):
        isograd.index_add(x, 0, index, x[:2].double())
    with pytest.raises(IndexError, match="dim is 2"):
        isograd.index_add(x, 2, index, x)
    with pytest.raises(ValueError, match="must fit in src"):
        isograd.scatter_add(x, 0, index.expand(5, 2), x)
