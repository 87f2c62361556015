"""A layer multiplies by the NVFP4 weights that it has now, however they got there."""

import copy

import pytest
import safetensors.torch
import torch
import torch.distributed as dist
from support import assert_equal, assert_near, needs_gpu, normal, raises

import xrun.torch as xt
from xrun.torch._source import Source

KINDS = [xt.RowParallelLinear, xt.ColumnParallelLinear]


def layer_of(comm, seed, kind=xt.RowParallelLinear):
    return kind(xt.Nvfp4.quantize(normal(comm, seed, 16, 64)), comm)


def copy_into_state(layer, state):
    for name, tensor in layer.state_dict().items():
        tensor.copy_(state[name])


def copy_into_data(layer, state):
    for name, tensor in state.items():
        layer.get_buffer(name).data.copy_(tensor)


def set_data(layer, state):
    for name, tensor in state.items():
        layer.get_buffer(name).data = tensor


def set_attributes(layer, state):
    for name, tensor in state.items():
        owner, _, attribute = name.rpartition(".")
        setattr(layer.get_submodule(owner), attribute, tensor)


def broadcast(layer, state):
    if dist.get_rank() == 0:
        copy_into_state(layer, state)
    for tensor in layer.weight.state_dict().values():
        dist.broadcast(tensor.view(-1).view(torch.uint8), 0)


def strided(state):
    return {name: each.T.contiguous().T if each.dim() == 2 else each for name, each in state.items()}


def assign_strided(layer, state):
    layer.load_state_dict(strided(state), assign=True)


CHANGES = [copy_into_state, copy_into_data, set_data, set_attributes, broadcast, assign_strided]


@pytest.mark.parametrize("inference", [False, True])
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("kind", KINDS)
def test_each_change_is_followed(comm, kind, change, inference):
    x = normal(comm, 0, 3, 64)
    with torch.inference_mode(inference):
        layer = layer_of(comm, 1, kind)
        for seed in (2, 3):
            other = layer_of(comm, seed, kind)
            expected = other(x)
            change(layer, other.state_dict())
            assert_near(layer(x), expected)
            assert_near(other(x), expected)


@pytest.mark.parametrize("part", ["codes", "scales", "global_scale"])
def test_a_change_of_one_part_in_a_copy(comm, part):
    x, original = normal(comm, 0, 3, 64), layer_of(comm, 1)
    expected = original(x)
    layer = copy.deepcopy(original)
    getattr(layer.weight, part).view(-1)[:32].zero_()
    assert_near(layer(x), comm.gemm_allreduce(x.float(), layer.weight.dequantize()))
    assert_equal(original(x), expected)


def test_weights_are_packed_once_for_each_change_and_in_place(comm, monkeypatch):
    x, layer, state = normal(comm, 0, 3, 64), layer_of(comm, 1), layer_of(comm, 2).state_dict()
    address, calls, pack = layer.weight.packed.data_ptr(), [], Source.pack
    monkeypatch.setattr(Source, "pack", lambda *arguments: calls.append(pack(*arguments)))
    layer(x)
    assert not calls
    copy_into_state(layer, state)
    assert_equal(layer(x), layer(x))
    assert len(calls) == 1
    assert layer.weight.operands()[0].data_ptr() == address


@pytest.mark.parametrize("arrange", [dict, strided])
def test_weights_that_were_assigned_in_inference_mode_can_be_loaded_outside(comm, arrange):
    x, layer, second, third = normal(comm, 0, 3, 64), *(layer_of(comm, seed) for seed in (1, 2, 3))
    with torch.inference_mode():
        layer.load_state_dict(arrange(second.state_dict()), assign=True)
    layer.load_state_dict(third.state_dict())
    assert_equal(layer(x), third(x))


def test_weights_in_memory_that_is_not_pytorchs(comm, tmp_path):
    x, layer, other = normal(comm, 0, 3, 64), layer_of(comm, 1), layer_of(comm, 2)
    safetensors.torch.save_file(other.state_dict(), tmp_path / "layer")
    layer.load_state_dict(safetensors.torch.load_file(tmp_path / "layer", device=str(comm.device)), assign=True)
    assert_equal(layer(x), other(x))
    assert not layer.weight.codes.is_shared()  # or every call would pack them
    layer.weight.codes.share_memory_().zero_()
    assert not layer(x).any()


@pytest.mark.parametrize("kind", KINDS)
def test_a_functional_call_uses_the_weights_that_it_is_given(comm, kind):
    x, layer, other = normal(comm, 0, 3, 64), layer_of(comm, 1, kind), layer_of(comm, 2, kind)
    own = layer(x)
    for state in (other.state_dict(), strided(other.state_dict()), dict(other.named_buffers())):
        assert_near(torch.func.functional_call(layer, state, x), other(x))
        assert_equal(layer(x), own)


def test_one_rank_alone_may_replace_its_weights(comm):
    x, layer = normal(comm, 0, 3, 64), layer_of(comm, 1)
    expected = layer(x)
    if comm.rank == 0:
        layer.weight.codes = layer.weight.codes.clone()
    assert_equal(layer(x), expected)
    layer.weight.codes = layer.weight.codes[:8]
    with raises("argument", r"codes must be \[16, 32\], not \[8, 32\]"):
        layer(x)


def test_a_functional_call_of_a_layer_without_memory(comm):
    x, other = normal(comm, 0, 3, 64), layer_of(comm, 2)
    assert_near(torch.func.functional_call(layer_of(comm, 1).to("meta"), other.state_dict(), x), other(x))


def assign(layer, state):
    layer.load_state_dict(state, assign=True)


@pytest.mark.parametrize("share", [assign, set_data, set_attributes])
def test_layers_that_were_given_one_state_change_together(comm, share, monkeypatch):
    x, first, second, third, fourth = normal(comm, 0, 3, 64), *(layer_of(comm, seed) for seed in (1, 2, 3, 4))
    share(second, first.state_dict())
    second.weight.repack()
    assert_equal(second(x), first(x))
    first.load_state_dict(third.state_dict())
    assert_equal(second(x), third(x))
    copy_into_state(second, fourth.state_dict())
    assert_equal(second(x), fourth(x))
    assert_equal(first(x), fourth(x))
    monkeypatch.setattr(Source, "pack", None)
    assert_equal(second(x), first(x))


def test_a_state_that_has_to_be_copied_is_copied_whole(comm):
    x, layer, other = normal(comm, 0, 3, 64), layer_of(comm, 1), layer_of(comm, 2)
    expected = other(x)
    assign_strided(layer, other.state_dict())
    other.load_state_dict(layer_of(comm, 3).state_dict())
    assert_equal(layer(x), expected)


@pytest.mark.parametrize("by_module", [False, True])
def test_weights_stay_in_shared_memory(comm, by_module):
    x, layer = normal(comm, 0, 3, 64), layer_of(comm, 1)
    state = layer.weight.state_dict()
    if by_module:
        layer.share_memory()
    else:
        for tensor in state.values():
            tensor.share_memory_()
    assert_equal(layer(x), layer_of(comm, 1)(x))
    assert all(tensor.is_shared() for tensor in layer.weight.state_dict().values())
    codes = state["codes"].numpy()  # whose writes, like another process's, PyTorch does not see
    for seed in (2, 3):
        other = layer_of(comm, seed)
        codes[:] = other.weight.codes.numpy()
        state["scales"].copy_(other.weight.scales)
        state["global_scale"].copy_(other.weight.global_scale)
        assert_equal(layer(x), other(x))
    assert not copy.deepcopy(layer).weight.codes.is_shared()


def test_repack_takes_up_a_write_that_pytorch_does_not_see(comm):
    x, layer = normal(comm, 0, 3, 64), layer_of(comm, 1)
    view = torch.from_dlpack(layer.weight.codes)
    layer(x)
    view.zero_()
    layer.weight.repack()
    assert not layer(x).any()


def test_a_whole_layer_is_saved_and_mapped(comm, tmp_path):
    x, weight = normal(comm, 0, 3, 64), layer_of(comm, 1).weight
    torch.save(weight, tmp_path / "weight")
    loaded = torch.load(tmp_path / "weight", weights_only=False, mmap=True)
    assert_equal(comm.linear(x, loaded), comm.linear(x, weight))
    assert not loaded.codes.is_shared()
    loaded.codes.zero_()
    assert not comm.linear(x, loaded).any()


def test_plain_weights_may_become_strided(comm):
    x, w, other = normal(comm, 0, 3, 64), *(xt.Nvfp4.quantize(normal(comm, seed, 16, 64)) for seed in (1, 2))
    assign_strided(w, other.state_dict())
    assert_equal(w.dequantize(), other.dequantize())
    assert_equal(comm.linear(x, w), comm.linear(x, other))
    assert_equal(comm.gemm_allreduce(x, w), comm.gemm_allreduce(x, other))


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_compiled_code_follows_changes(comm, backend):
    torch.compiler.reset()
    x, layer, second, third = normal(comm, 0, 3, 64), *(layer_of(comm, seed) for seed in (1, 2, 3))
    compiled = torch.compile(layer, fullgraph=True, backend=backend)
    own = compiled(x)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_near(torch.func.functional_call(layer, {}, x), own)
        copy_into_state(layer, second.state_dict())
        assert_equal(compiled(x), second(x))
        layer.load_state_dict(third.state_dict(), assign=True)
        assert_equal(compiled(x), third(x))

    def functional(state):
        return torch.func.functional_call(layer, state, x)

    functional = torch.compile(functional, fullgraph=True, backend=backend)
    assert_near(functional(dict(layer.named_buffers())), third(x))
    assert_near(functional(dict(second.named_buffers())), second(x))
    assert_near(functional(second.state_dict()), second(x))
    set_attributes(layer, second.state_dict())
    assert_near(compiled(x), second(x))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "way"), [("inductor", "own"), ("aot_eager", "own"), ("aot_eager", "view"), ("aot_eager", "alias")]
)
def test_compiled_code_sees_its_own_writes(comm, backend, way):
    torch.compiler.reset()
    x, layer, twin = normal(comm, 0, 3, 64), layer_of(comm, 1), layer_of(comm, 1)

    def run(layer, state, codes):
        before = layer(x)
        target = state["weight.codes"] if way == "alias" else layer.weight.codes
        (target.view(-1).view(16, 32) if way == "view" else target).copy_(codes)
        return before, layer(x)

    compiled = torch.compile(run, fullgraph=way != "alias", backend=backend)
    for seed in (2, 3):
        codes = layer_of(comm, seed).weight.codes
        assert_equal(compiled(layer, layer.state_dict(), codes), run(twin, twin.state_dict(), codes))
    assert_equal(layer(x), twin(x))
    if way == "alias":
        torch.compiler.reset()
        with pytest.raises(RuntimeError, match="through another tensor"):
            torch.compile(run, fullgraph=True, backend=backend)(layer, layer.state_dict(), codes)


@pytest.mark.slow
def test_compiled_code_takes_no_host_copy(comm):
    """Inductor would make no CUDA graph of it."""
    torch.compiler.reset()
    x, layer, inputs = normal(comm, 0, 3, 64), layer_of(comm, 1), []
    torch.compile(layer, fullgraph=True, backend=lambda graph, given: inputs.extend(given) or graph)(x)
    assert {id(each) for each in inputs} == {id(x), id(layer.weight.packed), id(layer.weight.global_scale)}


@needs_gpu
def test_a_graph_packs_weights_that_were_put_on_the_gpu(comm):
    x, layer, other = normal(comm, 0, 3, 64), layer_of(comm, 1), layer_of(comm, 2)
    state = {name: tensor.to(comm.device, copy=True) for name, tensor in layer.state_dict().items()}
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = torch.func.functional_call(layer, state, x)
    for name, tensor in other.state_dict().items():
        state[name].copy_(tensor)
    graph.replay()
    assert_equal(y, other(x))


@needs_gpu
def test_a_graph_sees_weights_that_were_loaded_or_repacked(comm):
    x, layer, second, third = normal(comm, 0, 3, 64), *(layer_of(comm, seed) for seed in (1, 2, 3))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = layer(x)
    layer.load_state_dict(second.state_dict())
    graph.replay()
    assert_equal(y, second(x))
    copy_into_state(layer, third.state_dict())
    with torch.cuda.graph(torch.cuda.CUDAGraph()), raises("argument", "before the capture"):
        layer(x.clone())
    layer.weight.repack()
    graph.replay()
    assert_equal(y, third(x))
    layer.share_memory()
    with torch.cuda.graph(torch.cuda.CUDAGraph()), raises("argument", "shared memory cannot be captured"):
        layer(x.clone())
