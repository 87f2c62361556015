"""What one rank saved is never taken for another's."""

import copy
import io
import pickle

import pytest
import torch
import torch.distributed as dist
from support import assert_equal, needs_peers, normal, raises

import xrun.torch as xt

QUANTIZE = pytest.mark.parametrize("quantize", [None, "nvfp4"])


def layer_of(comm, seed, quantize):
    torch.manual_seed(seed)
    linear = torch.nn.Linear(32 * comm.size, 16).to(comm.device, torch.bfloat16)
    return xt.RowParallelLinear.from_linear(linear, comm, quantize)


def saved(value):
    file = io.BytesIO()
    torch.save(value, file)
    return file.getvalue()


def of_the_next_rank(comm, data):
    everyones = [None] * comm.size
    dist.all_gather_object(everyones, data)
    return io.BytesIO(everyones[(comm.rank + 1) % comm.size])


@QUANTIZE
def test_a_saved_layer_finds_a_communicator_of_its_ranks(comm, quantize):
    x = normal(comm, 0, 3, 32 * comm.size)
    with xt.Comm() as own:
        layer = layer_of(own, 1, quantize)
        data, expected = saved(layer), layer(x)
        loaded = torch.load(io.BytesIO(data), weights_only=False)
    assert loaded.comm.closed
    assert copy.deepcopy(layer).comm is own
    assert_equal(torch.load(io.BytesIO(data), weights_only=False)(x), expected)


@needs_peers
@QUANTIZE
def test_another_ranks_layer_is_refused(comm, quantize):
    file = of_the_next_rank(comm, saved(layer_of(comm, 1, quantize)))
    with raises("argument", f"saved by rank {(comm.rank + 1) % comm.size} of"):
        torch.load(file, weights_only=False)


@needs_peers
def test_a_communicator_of_other_ranks_does_not_stand_in(comm):
    alone, _ = dist.new_subgroups(1)
    with xt.Comm(alone, "cpu") as own:
        data = pickle.dumps(own)
    with raises("argument", rf"of the ranks \[{comm.rank}\]"):
        pickle.loads(data)
    with xt.Comm(alone, "cpu"):
        assert pickle.loads(data).all_reduce(torch.ones(1)).item() == 1
