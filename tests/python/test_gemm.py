import copy

import pytest
import torch
from support import assert_equal, assert_near, integers, normal, of_each_rank, raises, rms_norm

import xrun.torch as xt

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def operands(comm, batch, n, k, quantized, dtype=torch.bfloat16):
    """This rank's, and the sum of all ranks' products."""
    a = of_each_rank(comm, *batch, k, make=normal, seed=1, dtype=dtype)
    w = dense = of_each_rank(comm, n, k, make=normal, seed=2, dtype=dtype)
    if quantized:
        w = [xt.Nvfp4.quantize(each) for each in dense]
        dense = [each.dequantize() for each in w]
    return a[comm.rank], w[comm.rank], sum(x.double() @ y.double().T for x, y in zip(a, dense, strict=True))


def test_nvfp4_has_a_checkpoints_meaning(comm):
    codes = torch.randint(256, (8, 32), dtype=torch.uint8)
    scales = torch.rand(8, 4).mul(400).to(torch.float8_e4m3fn)
    values = E2M1[torch.stack([codes & 15, codes >> 4], -1).flatten(1).long()]
    expected = values * scales.float().repeat_interleave(16, 1) * 0.3
    w = xt.Nvfp4(codes, scales, 0.3).to(comm.device)
    assert w.shape == (8, 64)
    assert_equal(w.dequantize().cpu(), expected)
    assert_equal(w.half().dequantize(torch.bfloat16).cpu(), expected.bfloat16())
    assert_equal(w.shard(1, 2).dequantize().cpu(), expected[:, 32:])
    assert_equal(copy.deepcopy(w).shard(3, 4, dim=0).dequantize().cpu(), expected[6:])


def test_quantizing_uses_the_whole_range(comm):
    weight = normal(comm, 0, 64, 32).T
    w = xt.Nvfp4.quantize(weight)
    assert float(w.global_scale) == pytest.approx(float(weight.abs().max()) / (6 * 448))
    assert_near(w.dequantize(), weight, 0.11)
    assert float(xt.Nvfp4.quantize(weight, 0.5).global_scale) == 0.5


def test_bad_nvfp4_is_refused(comm):
    w = xt.Nvfp4.quantize(normal(comm, 0, 8, 32))
    with raises("argument", r"\[N, K / 2\] and \[N, K / 16\], not \[8, 16\] and \[2, 8\]"):
        xt.Nvfp4(w.codes, w.scales.T)
    with raises("argument", "positive and finite, not 0"):
        xt.Nvfp4(w.codes, w.scales, 0)
    with raises("argument", "negative or NaN"):
        xt.Nvfp4(w.codes, torch.full((8, 2), 0x7F, dtype=torch.uint8, device=comm.device))
    with raises("argument", "a multiple of 16"):
        xt.Nvfp4.quantize(normal(comm, 0, 8, 24))
    with raises("argument", "a NaN"):
        xt.Nvfp4.quantize(torch.full((8, 32), torch.nan, device=comm.device))
    with raises("argument", "requires a gradient"):
        xt.Nvfp4.quantize(normal(comm, 0, 8, 32).requires_grad_())
    with raises("argument", "whole blocks of 16"):
        w.shard(0, 4)


@pytest.mark.parametrize("quantized", [False, True])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("batch", [(), (1,), (2, 3), (70,), (0,)])
def test_product(comm, batch, dtype, quantized):
    a, w, expected = operands(comm, batch, 72, 96, quantized, dtype)
    y = comm.gemm_allreduce(a, w)
    assert y.dtype == dtype
    assert_near(y, expected)
    assert_near(comm.all_reduce(comm.linear(a, w)), expected)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("batch", [(), (2, 3)])
@pytest.mark.parametrize(("n", "k", "dtype"), [(5, 7, torch.bfloat16), (16, 32, torch.float32), (8, 0, torch.float16)])
def test_dense_weights_that_no_kernel_takes(comm, n, k, dtype, batch):
    a, w, expected = operands(comm, batch, n, k, False, dtype)
    bias = normal(comm, 3, n, dtype=dtype)
    assert_near(comm.gemm_allreduce(a, w, bias=bias), expected + bias)


@pytest.mark.parametrize("quantized", [False, True])
def test_a_result_larger_than_the_workspace(comm, quantized, monkeypatch):
    monkeypatch.setenv("XRUN_WORKSPACE_SIZE", "2M")
    a, w, expected = operands(comm, (1100,), 1024, 32, quantized)
    bias = normal(comm, 3, 1024)
    with xt.Comm() as cramped:
        assert_near(cramped.gemm_allreduce(a, w, bias=bias), expected + bias)
        residual = normal(comm, 4, 1100, 1024, dtype=torch.float32) * 1e4
        assert_near(cramped.gemm_allreduce(a, w, bias=bias, residual=residual), expected + bias + residual, 1e-5)


@pytest.mark.parametrize("quantized", [False, True])
def test_strided_and_misaligned_operands(comm, quantized):
    a, w, _ = operands(comm, (2, 3), 16, 64, quantized)
    expected = comm.gemm_allreduce(a, w)
    assert_equal(comm.gemm_allreduce(a.mT.contiguous().mT, w if quantized else w.T.contiguous().T), expected)
    shifted = torch.cat([a.new_zeros(1), a.flatten()])[1:].view(a.shape)
    assert_equal(comm.gemm_allreduce(shifted, w), expected)


@pytest.mark.parametrize("quantized", [False, True])
def test_bias_and_residual_are_added_once(comm, quantized):
    a, w, product = operands(comm, (2, 3), 64, 32, quantized)
    bias, residual, weight = normal(comm, 3, 64) * 9, normal(comm, 4, 2, 3, 64) * 9, normal(comm, 5, 64)
    assert_near(comm.gemm_allreduce(a, w, bias=bias), product + bias)
    assert_near(comm.gemm_allreduce(a, w, residual=residual), product + residual)
    normed, total = comm.gemm_allreduce(a, w, bias=bias, residual=residual, norm_weight=weight, eps=100.0)
    assert_near(total, product + bias + residual)
    assert_near(normed, rms_norm(total, weight, 100.0))


def exact_operands(comm, k, quantized):
    """As `operands`, with a sum that bf16 holds exactly. No kernel takes a K of 7."""
    a = of_each_rank(comm, 2, 3, k, seed=1, dtype=torch.bfloat16)
    w = dense = integers(comm, 2, 64, k, dtype=torch.bfloat16).sign()
    if quantized:
        w = xt.PackedNvfp4(xt.Nvfp4.quantize(dense * 6, 1.0))
        w.global_scale.fill_(0.125)
        dense = w.dequantize()
    return a[comm.rank], w, sum(a).float() @ dense.float().T


FUSED_OR_NOT = pytest.mark.parametrize(("k", "quantized"), [(16, False), (16, True), (7, False)])


@FUSED_OR_NOT
def test_bias_and_residual_are_added_in_f32(comm, k, quantized):
    a, w, product = exact_operands(comm, k, quantized)
    bias, residual = normal(comm, 3, 64) / 16, -product.bfloat16()
    assert_equal(comm.gemm_allreduce(a, w, bias=bias, residual=residual), bias.expand_as(residual))


@FUSED_OR_NOT
@pytest.mark.parametrize("autocast", [False, True])
def test_an_f32_residual_keeps_its_precision(comm, k, quantized, autocast):
    a, w, product = exact_operands(comm, k, quantized)
    residual, bias, weight = normal(comm, 4, 2, 3, 64, dtype=torch.float32), normal(comm, 3, 64), normal(comm, 5, 64)
    with torch.autocast(comm.device.type, torch.bfloat16, autocast):
        a = a.float() if autocast else a
        assert_equal(comm.gemm_allreduce(a, w, residual=residual), product + residual)
        normed, total = comm.gemm_allreduce(a, w, bias=bias, residual=residual, norm_weight=weight)
    assert_equal(total, product + bias + residual)
    assert normed.dtype == torch.bfloat16
    assert_near(normed, rms_norm(total, weight, 1e-6))


@FUSED_OR_NOT
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_autocast_rounds_neither_the_residual_nor_the_norms_weight(comm, k, quantized, dtype):
    a, w, product = exact_operands(comm, k, quantized)
    residual, weight = normal(comm, 4, 2, 3, 64, dtype=dtype), normal(comm, 5, 64, dtype=dtype)
    with torch.autocast(comm.device.type, torch.bfloat16):
        normed, total = comm.gemm_allreduce(a, w, residual=residual, norm_weight=weight)
    assert_equal(total, product + residual)
    # A rounded weight would change a quarter of them.
    assert (normed != rms_norm(total, weight, 1e-6).bfloat16()).float().mean() < 0.01


@pytest.mark.parametrize("has_bias", [False, True])
def test_a_norm_in_f64(comm, has_bias):
    a, w, expected = operands(comm, (2, 3), 8, 16, False, torch.float64)
    weight = normal(comm, 3, 8, dtype=torch.float64)
    normed, total = comm.gemm_allreduce(a, w, bias=weight if has_bias else None, norm_weight=weight, eps=2.0)
    assert_near(total, expected + weight * has_bias, 1e-12)
    assert_near(normed, rms_norm(total, weight, 2.0), 1e-12)


def test_an_f32_result_is_allocated_once(comm):
    a, w, _ = operands(comm, (2, 3), 64, 32, False)
    residual = normal(comm, 4, 2, 3, 64, dtype=torch.float32)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], acc_events=True) as profile:
        comm.gemm_allreduce(a, w, residual=residual)
    assert sum(event.name in ("aten::empty", "aten::empty_strided") for event in profile.events()) == 1


def test_packed_weights_stand_for_the_plain_ones(comm):
    a, w, expected = operands(comm, (2, 3), 72, 96, True)
    packed = xt.PackedNvfp4(w)
    assert_near(comm.gemm_allreduce(a, packed), expected)
    assert_near(comm.linear(a, packed), comm.linear(a, w))
    assert_equal(packed.dequantize(), w.dequantize())
    assert_equal(packed.shard(1, 3).dequantize(), w.shard(1, 3).dequantize())
    assert packed.state_dict().keys() == w.state_dict().keys()
    assert packed.codes.is_cpu
    assert xt.PackedNvfp4(packed).device == comm.device

    reloaded = copy.deepcopy(packed).to("meta").to_empty(device=comm.device)
    address = reloaded.packed.data_ptr()
    reloaded.half().load_state_dict(w.state_dict())
    assert_near(comm.gemm_allreduce(a, reloaded), expected)
    assert reloaded.packed.data_ptr() == address


def test_bad_products_are_refused(comm):
    a, w, _ = operands(comm, (2,), 16, 32, True)
    with raises("argument", r"a is \[2, 16\] and w is \[16, 32\]"):
        comm.gemm_allreduce(a[:, :16], w)
    with raises("argument", "not torch.int32"):
        comm.gemm_allreduce(a.int(), w)
    with raises("argument", "but w is torch.float32"):
        comm.gemm_allreduce(a, w.dequantize())
    with raises("argument", r"bias must be torch.bfloat16 of the shape \[16\]"):
        comm.gemm_allreduce(a, w, bias=integers(comm, 0, 16))
    with raises("argument", "a multiple of 8"):
        comm.gemm_allreduce(a, w.shard(0, 4, 0))
    for keyword, shape in {"bias": [16], "residual": [2, 16], "norm_weight": [16]}.items():
        with raises("argument", "requires a gradient"):
            comm.gemm_allreduce(a, w, **{keyword: normal(comm, 0, *shape).requires_grad_()})


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("part", ["global_scale", "scales"])
def test_a_scale_that_needs_a_gradient_is_refused(comm, part, packed):
    a, w, expected = operands(comm, (2,), 16, 32, True)
    w = xt.PackedNvfp4(w) if packed else w
    getattr(w, part).requires_grad_()
    for call in (comm.gemm_allreduce, comm.linear):
        for x in (a, a.float()):
            with raises("argument", "requires a gradient"):
                call(x, w)
    with torch.no_grad():
        assert_near(comm.gemm_allreduce(a, w), expected)
