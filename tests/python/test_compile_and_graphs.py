import pytest
import torch
from support import assert_equal, assert_near, integers, needs_gpu, needs_peers, normal, raises

import xrun.torch as xt


def every_operation(comm):
    torch.manual_seed(0)
    linear = torch.nn.Linear(32 * comm.size, 32 * comm.size).to(comm.device, torch.bfloat16)
    column = xt.ColumnParallelLinear.from_linear(linear, comm, "nvfp4", gather_output=True)
    row = xt.RowParallelLinear.from_linear(linear, comm, "nvfp4")
    dense_row = xt.RowParallelLinear.from_linear(linear, comm)
    wide_row = xt.RowParallelLinear.from_linear(linear.float(), comm)
    weight = normal(comm, 9, 32 * comm.size)

    def run(x, accumulator):
        comm.all_reduce_(accumulator)
        quantized = xt.Nvfp4.quantize(x.flatten(0, 1), 0.01)
        return [
            comm.all_reduce(x.transpose(0, 1), "max"),
            *comm.all_reduce(x, residual=x, norm_weight=weight),
            comm.all_gather(x),
            comm.reduce_scatter(x),
            comm.all_to_all(x),
            *row(column(x), residual=x, norm_weight=weight, eps=1e-5),
            *dense_row(x, norm_weight=weight.float()),
            wide_row(x.float(), residual=x.float()),
            quantized.dequantize(),
            accumulator,
        ]

    return run


def inputs(comm, seed, rows):
    return normal(comm, 10 * seed + comm.rank, comm.size, rows, 32 * comm.size), integers(comm, seed + comm.rank, 5)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_compiled_as_one_graph(comm, backend):
    torch.compiler.reset()
    run = every_operation(comm)
    compiled = torch.compile(run, fullgraph=True, backend=backend)
    for rows in (2, 3, 7) if backend == "aot_eager" else (2,):
        with torch.compiler.set_stance("fail_on_recompile" if rows == 7 else "default"):
            results = compiled(*inputs(comm, rows, rows))
        for actual, expected in zip(results, run(*inputs(comm, rows, rows)), strict=True):
            assert_near(actual, expected)


@pytest.mark.slow
@needs_peers
def test_a_compiler_keeps_a_collective_whose_result_a_rank_ignores(comm):
    def run(x):
        first = comm.all_gather(x)
        return comm.all_reduce(x), first if comm.rank == 0 else None

    x = integers(comm, 0, 4)
    assert_equal(torch.compile(run, fullgraph=True, backend="aot_eager")(x)[0], x * comm.size)


@pytest.mark.slow
@needs_peers
def test_compiled_code_names_its_mistakes(comm):
    with xt.Comm() as own:
        compiled = torch.compile(lambda x: own.all_reduce(x), fullgraph=True, backend="aot_eager")
        with pytest.raises(RuntimeError, match="requires a gradient"):
            compiled(integers(comm, 0, 4).requires_grad_())
        comm.barrier()
        with raises("mismatch", __file__):
            compiled(integers(comm, 0, 4 + (comm.rank == 1)))


@pytest.mark.slow
def test_a_compiled_product_keeps_an_f32_residual(comm):
    def run(a, w, residual, weight):
        with torch.autocast(comm.device.type, torch.bfloat16):
            normed, total = comm.gemm_allreduce(a, w, bias=weight, residual=residual, norm_weight=weight)
        return normed + normed, total + total

    operands = [normal(comm, 0, *shape, dtype=torch.float32) for shape in ([3, 32], [8, 32], [3, 8], [8])]
    results = torch.compile(run, fullgraph=True)(*operands)
    assert [each.dtype for each in results] == [torch.bfloat16, torch.float32]
    assert_equal(results, run(*operands))


@needs_gpu
def test_captured_and_replayed(comm):
    run = every_operation(comm)
    static = inputs(comm, 0, 4)
    run(*static)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = run(*static)
    for seed in (1, 2, 3):
        for tensor, values in zip(static, inputs(comm, seed, 4), strict=True):
            tensor.copy_(values)
        graph.replay()
        run(*inputs(comm, seed, 100 * seed))  # which outgrows the scratch memory of the capture
        for actual, expected in zip(results, run(*inputs(comm, seed, 4)), strict=True):
            assert_equal(actual, expected)


@needs_gpu
def test_a_graph_needs_no_warm_up_and_outlives_its_communicator(comm):
    x, w = normal(comm, 0, 4, 64), xt.Nvfp4.quantize(normal(comm, 1, 64, 64))
    counts = integers(comm, 2, 4, dtype=torch.int32)  # which NCCL sums
    graph = torch.cuda.CUDAGraph()
    with xt.Comm() as own, torch.cuda.graph(graph):
        y, total = own.gemm_allreduce(x, w), own.all_reduce(counts)
    graph.replay()
    assert_equal(y, comm.gemm_allreduce(x, w))
    assert_equal(total, counts * comm.size)


@needs_gpu
@needs_peers
def test_a_replay_that_a_rank_leaves_out_fails_the_next_call(comm):
    x = integers(comm, 0, 4)
    graph = torch.cuda.CUDAGraph()
    with xt.Comm() as own:
        with torch.cuda.graph(graph):
            own.all_reduce(x)
        own.timeout = 0.2
        own.synchronize()
        if comm.rank != 0:
            graph.replay()
        torch.cuda.synchronize()
        comm.barrier()
        with raises("timeout", "left out a call or a graph's replay") as caught:
            own.all_reduce(x)
        assert caught.value.ranks == [0]


@needs_gpu
@needs_peers
@pytest.mark.parametrize("instead", ["an eager call", "another graph"])
def test_a_replay_never_pairs_with_other_work(comm, instead):
    x = integers(comm, 0, 1024)
    graphs = [torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()]
    with xt.Comm() as own:
        for graph in graphs:
            with torch.cuda.graph(graph):
                own.all_reduce(x)
        own.timeout = 1
        own.synchronize()

        def go_on():
            if comm.rank != 0:
                graphs[0].replay()
            if instead == "an eager call":
                own.all_reduce(x)
            elif comm.rank == 0:
                graphs[1].replay()
            torch.cuda.synchronize()
            own.synchronize()

        with raises("mismatch", "replay the same graphs in the same order") as caught:
            go_on()
        assert caught.value.ranks == [0] or comm.size == 2
