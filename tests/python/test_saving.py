"""What one rank saved is never taken for another's."""

import copy
import io
import pickle

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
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


@pytest.mark.parametrize("assign", [False, True])
def test_scales_of_uint8_are_loaded_as_bits(comm, assign):
    x, (layer, second, third) = normal(comm, 0, 3, 32), (layer_of(comm, seed, "nvfp4") for seed in (1, 2, 3))
    state = copy.deepcopy(second.state_dict())
    state["weight.scales"] = state["weight.scales"].view(torch.uint8)
    layer.load_state_dict(state, assign=assign)
    assert layer.weight.scales.dtype == torch.float8_e4m3fn
    assert_equal(layer(x), second(x))
    layer.weight.scales = layer.weight.scales.view(torch.uint8)
    layer.load_state_dict(third.state_dict())
    assert_equal(layer(x), third(x))


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize(
    ("key", "spoil", "message"),
    [
        ("weight.scales", torch.Tensor.bfloat16, "weight.scales: scales must be .* not torch.bfloat16"),
        ("weight.scales", lambda scales: scales.view(torch.uint8) | 0x7F, "weight.scales: a scale is negative or NaN"),
        ("weight.codes", torch.Tensor.float, "weight.codes: codes must be"),
        ("weight.codes", lambda codes: codes[:8], "size mismatch for weight.codes"),
        ("weight.global_scale", lambda scale: scale * torch.nan, "weight.global_scale: .* finite, not nan"),
        ("bias", lambda bias: bias[:8], "size mismatch for bias"),
    ],
)
def test_a_refused_load_changes_nothing(comm, key, spoil, message, assign):
    x, layer, other = normal(comm, 0, 3, 32), layer_of(comm, 1, "nvfp4"), layer_of(comm, 2, "nvfp4")
    expected, state = layer(x), other.state_dict()
    with raises("argument", message):
        layer.load_state_dict(state | {key: spoil(state[key])}, assign=assign)
    assert_equal(layer(x), expected)
    layer.load_state_dict(state)
    assert_equal(layer(x), other(x))


def test_a_layer_without_values_is_loaded_part_by_part(comm):
    x, other = normal(comm, 0, 3, 32), layer_of(comm, 2, "nvfp4")
    layer = layer_of(comm, 1, "nvfp4").to("meta").to_empty(device=comm.device)
    layer.weight.global_scale.fill_(torch.nan)
    for key, tensor in other.state_dict().items():
        layer.load_state_dict({key: tensor}, strict=False)
    assert_equal(layer(x), other(x))


@needs_peers
@QUANTIZE
def test_another_ranks_state_is_refused(comm, quantize):
    x, layer, other = normal(comm, 0, 3, 32), layer_of(comm, 1, quantize), layer_of(comm, 2, quantize)
    expected, state = layer(x), torch.load(of_the_next_rank(comm, saved(other.state_dict())))
    with raises("argument", f"of rank {(comm.rank + 1) % comm.size} of {comm.size}, not of rank {comm.rank} of"):
        layer.load_state_dict(state, strict=False)
    assert_equal(layer(x), expected)


@QUANTIZE
def test_a_state_need_not_name_its_shard(comm, quantize):
    x, layer, other = normal(comm, 0, 3, 32), layer_of(comm, 1, quantize), layer_of(comm, 2, quantize)
    state = {key: tensor for key, tensor in other.state_dict().items() if key != "shard"}
    layer.load_state_dict(state)
    assert_equal(layer(x), other(x))
    layer.to("meta").load_state_dict(state, assign=True)
    assert_equal(layer.to(comm.device)(x), other(x))


@needs_peers
@QUANTIZE
def test_a_distributed_checkpoint_needs_a_key_for_each_rank(comm, shared_folder, quantize):
    x, layer, other = normal(comm, 0, 3, 32), layer_of(comm, 1, quantize), layer_of(comm, 2, quantize)
    expected, merged, apart = layer(x), shared_folder / f"merged-{quantize}", shared_folder / f"apart-{quantize}"
    dcp.save(other.state_dict(), checkpoint_id=merged)
    with pytest.raises(dcp.CheckpointException, match=r"Size mismatch .* for shard"):
        dcp.load(layer.state_dict(), checkpoint_id=merged)
    assert_equal(layer(x), expected)
    dcp.save({f"rank{comm.rank}": other.state_dict()}, checkpoint_id=apart)
    dcp.load({f"rank{comm.rank}": layer.state_dict()}, checkpoint_id=apart)
    assert_equal(layer(x), other(x))
