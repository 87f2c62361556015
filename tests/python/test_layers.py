import copy
import runpy
from pathlib import Path

import pytest
import safetensors.torch
import torch
from support import assert_equal, assert_near, needs_peers, normal, raises, rms_norm

import xrun.torch as xt


def dense_layer(comm, seed=0, bias=True):
    torch.manual_seed(seed)
    return torch.nn.Linear(64 * comm.size, 16 * comm.size, bias).to(comm.device, torch.bfloat16)


def expected_of(linear, x, quantize):
    weight = linear.weight.detach()
    y = x.double() @ (xt.Nvfp4.quantize(weight).dequantize() if quantize else weight).double().T
    return y if linear.bias is None else y + linear.bias.detach()


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("quantize", [None, "nvfp4"])
def test_from_linear(comm, quantize, bias):
    linear = dense_layer(comm, bias=bias)
    x = normal(comm, 1, 2, 3, linear.in_features)
    expected = expected_of(linear, x, quantize)
    row = xt.RowParallelLinear.from_linear(linear, comm, quantize=quantize)
    assert (row.in_features, row.out_features) == (linear.in_features, linear.out_features)
    assert_near(row(x.chunk(comm.size, -1)[comm.rank]), expected)
    assert_near(row(x), expected)
    column = xt.ColumnParallelLinear.from_linear(linear, comm, quantize=quantize)
    assert_near(column(x), expected.chunk(comm.size, -1)[comm.rank])
    assert_near(xt.ColumnParallelLinear.from_linear(linear, comm, quantize, gather_output=True)(x), expected)
    for layer in (row, column):
        with raises("argument", "requires a gradient"):
            layer(x.clone().requires_grad_())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("quantize", [None, "nvfp4"])
def test_wide_activations_keep_their_precision(comm, quantize, dtype):
    linear = dense_layer(comm).to(dtype)
    x = normal(comm, 1, 3, linear.in_features, dtype=dtype)
    row = xt.RowParallelLinear.from_linear(linear, comm, quantize)
    column = xt.ColumnParallelLinear.from_linear(linear, comm, quantize, gather_output=True)
    for y in (row(x), column(x)):
        assert y.dtype == dtype
        assert_near(y, expected_of(linear, x, quantize), 1e-5)


@pytest.mark.parametrize("backend", [None, pytest.param("aot_eager", marks=pytest.mark.slow)])
@pytest.mark.parametrize("quantize", [None, "nvfp4"])
def test_autocast(comm, quantize, backend):
    linear = dense_layer(comm).float()
    x = normal(comm, 1, 3, linear.in_features, dtype=torch.float32)
    row = xt.RowParallelLinear.from_linear(linear, comm, quantize)
    column = xt.ColumnParallelLinear.from_linear(linear, comm, quantize, gather_output=True)

    def run(x):
        return row(x), row(x.bfloat16()), column(x)

    with torch.autocast(comm.device.type, torch.bfloat16):
        results = (torch.compile(run, fullgraph=True, backend=backend) if backend else run)(x)
    for y in results:
        assert y.dtype == torch.bfloat16
        assert_near(y, expected_of(linear, x, quantize))


def test_autocast_rounds_a_bias_once(comm):
    bias = normal(comm, 0, 8, dtype=torch.float32)
    with torch.autocast(comm.device.type, torch.float16):
        for kind in (xt.RowParallelLinear, xt.ColumnParallelLinear):
            layer = kind(bias.new_zeros(8, 16), comm, bias)
            assert_equal(layer(normal(comm, 1, 16)), bias.half())


@pytest.mark.parametrize(("quantized", "k"), [(True, 16), (False, 7)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_bias_is_not_rounded_beside_an_f32_residual(comm, quantized, k, dtype):
    weight, bias = normal(comm, 0, 8, k), torch.full((8,), 1001, dtype=dtype, device=comm.device)
    layer = xt.RowParallelLinear(xt.Nvfp4.quantize(weight) if quantized else weight, comm, bias)
    residual = torch.full((3, 8), -1000.0, device=comm.device)
    assert_equal(layer(weight.new_zeros(3, k), residual=residual), torch.ones_like(residual))


@pytest.mark.parametrize("k", [16, 48])
def test_a_rank_may_have_an_odd_number_of_nvfp4_blocks(comm, k):
    torch.manual_seed(0)
    linear = torch.nn.Linear(k * comm.size, 24).to(comm.device, torch.bfloat16)
    x = normal(comm, 1, 3, linear.in_features)
    assert_near(xt.RowParallelLinear.from_linear(linear, comm, "nvfp4")(x), expected_of(linear, x, "nvfp4"))


def test_a_row_layer_takes_an_epilogue(comm):
    linear = dense_layer(comm)
    x, residual = normal(comm, 1, 3, linear.in_features), normal(comm, 2, 3, linear.out_features)
    weight = normal(comm, 3, linear.out_features)
    normed, total = xt.RowParallelLinear.from_linear(linear, comm)(x, residual=residual, norm_weight=weight)
    assert_near(total, expected_of(linear, x, None) + residual)
    assert_near(normed, rms_norm(total, weight, 1e-6))


@pytest.mark.parametrize("quantize", [None, "nvfp4"])
def test_layers_are_saved_copied_and_converted_as_modules(comm, quantize):
    first, second = (xt.RowParallelLinear.from_linear(dense_layer(comm, seed), comm, quantize) for seed in (1, 2))
    x = normal(comm, 1, 3, first.in_features)
    expected = first(x)
    assert not torch.equal(second(x), expected)
    second.load_state_dict(safetensors.torch.load(safetensors.torch.save(first.state_dict())))
    assert_equal(second(x), expected)
    assert_equal(copy.deepcopy(first).cpu().to(comm.device)(x), expected)
    assert_equal(second.type(torch.bfloat16)(x), expected)
    assert_near(first.half()(x.half()), expected)


@pytest.mark.parametrize("convention", ["modelopt", "compressed-tensors"])
def test_from_a_checkpoint(comm, tmp_path, convention):
    linear = dense_layer(comm)
    w = xt.Nvfp4.quantize(linear.weight.detach())
    tensors = {"weight_scale": w.scales, "bias": linear.bias.detach()}
    if convention == "modelopt":
        tensors |= {"weight": w.codes, "weight_scale_2": w.global_scale}
    else:
        tensors |= {"weight_packed": w.codes, "weight_global_scale": 1 / w.global_scale.reshape(1)}
    safetensors.torch.save_file({f"mlp.{name}": each for name, each in tensors.items()}, tmp_path / "model.safetensors")
    x = normal(comm, 1, 3, linear.in_features)
    expected = expected_of(linear, x, "nvfp4")
    assert_near(xt.RowParallelLinear.from_checkpoint(tmp_path, "mlp", comm)(x), expected)
    assert_near(xt.ColumnParallelLinear.from_checkpoint(tmp_path, "mlp", comm, gather_output=True)(x), expected)
    assert_near(xt.RowParallelLinear.from_nvfp4(w, comm, linear.bias)(x), expected)
    with pytest.raises(RuntimeError, match="attention"):
        xt.RowParallelLinear.from_checkpoint(tmp_path, "attention", comm)


@needs_peers
def test_a_layer_that_cannot_be_split_is_refused_when_it_is_made(comm):
    with raises("argument", f"cannot split dimension 1 of .8, {comm.size + 1}. among"):
        xt.RowParallelLinear.from_linear(torch.nn.Linear(comm.size + 1, 8), comm)
    with raises("argument", r"NVFP4 weights of \[4, 16\]"):
        xt.RowParallelLinear.from_linear(torch.nn.Linear(16 * comm.size, 4), comm, "nvfp4")
    with raises("argument", "quantize must be"):
        xt.RowParallelLinear.from_linear(dense_layer(comm), comm, "int4")


@pytest.mark.slow
def test_the_llama_example(comm, shared_folder):
    import transformers

    torch.manual_seed(0)
    heads = {"num_attention_heads": 2 * comm.size, "num_key_value_heads": comm.size}
    sizes = {"hidden_size": 64 * comm.size, "intermediate_size": 128 * comm.size, "vocab_size": 100}
    config = transformers.LlamaConfig(num_hidden_layers=2, initializer_range=0.05, **heads, **sizes)
    transformers.LlamaForCausalLM(config).save_pretrained(shared_folder)  # which only rank 0 does
    comm.barrier()
    compare = runpy.run_path(Path(__file__).parents[2] / "examples/llama_in_pytorch.py")["compare"]
    assert compare(comm, shared_folder) < 0.02
    assert 0.02 < compare(comm, shared_folder, "nvfp4") < 0.4
