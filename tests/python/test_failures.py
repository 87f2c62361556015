import _thread
import inspect
import os
import pickle
import re
import signal
import subprocess
import sys
import threading
import time

import pytest
import torch
from support import assert_equal, integers, needs_peers, normal, raises

import xrun.torch as xt
from xrun.torch import _rendezvous


def next_line():
    return f"test_failures.py:{inspect.stack()[1].lineno + 1}"


def on_all_ranks(value):
    values = [None] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(values, value)
    return values


@needs_peers
def test_a_mismatch_names_the_rank_and_every_line(comm):
    odd, x = comm.size - 1, integers(comm, 0, 4)
    with xt.Comm() as own:
        with raises("mismatch") as caught:
            if comm.rank == odd:
                line = next_line()
                own.all_gather(x)
            else:
                line = next_line()
                own.all_reduce(x)
        assert caught.value.ranks == [odd]
        assert all(each in str(caught.value) for each in on_all_ranks(line))
        with raises("mismatch"):
            own.all_reduce(x)
    copied = pickle.loads(pickle.dumps(caught.value))
    assert (copied.kind, copied.ranks, str(copied)) == ("mismatch", [odd], str(caught.value))


@needs_peers
@pytest.mark.parametrize("name", ["all_gather", "all_to_all"])
@pytest.mark.parametrize(
    ("usual", "odd", "shown"),
    [
        (torch.int16, torch.bool, "bytes of int16"),
        (torch.int16, torch.uint16, "bytes of uint16"),
        (torch.uint8, torch.bool, "bytes of bool"),
        (torch.complex64, torch.complex128, "bytes of c128"),
    ],
)
def test_dtypes_that_move_as_bytes_are_compared(comm, name, usual, odd, shown):
    x = torch.zeros(16 * comm.size, dtype=torch.uint8, device=comm.device).view(odd if comm.rank == 1 else usual)
    with xt.Comm() as own, raises("mismatch", f"(?s)in dtype.*{shown}") as caught:
        getattr(own, name)(x)
    assert caught.value.ranks == [1]


@needs_peers
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize(
    ("usual", "odd"), [("residual", "bias"), ("bias", "bias residual"), ("", "bias residual"), ("", "bias")]
)
def test_a_mismatch_shows_which_terms_each_rank_passed(comm, dtype, usual, odd):
    a, w, term = (normal(comm, 0, *shape, dtype=dtype) for shape in ([32], [8, 32], [8]))
    with xt.Comm() as own, raises("mismatch") as caught:
        own.gemm_allreduce(a, w, **dict.fromkeys((odd if comm.rank == 1 else usual).split(), term))
    assert caught.value.ranks == [1]
    calls = dict(re.findall(r"^  ranks? (\d)\S*: \w+\((.*)\)", str(caught.value), re.MULTILINE))
    assert [re.findall("bias|residual|in place", calls[rank]) for rank in "01"] == [usual.split(), odd.split()]


@needs_peers
@pytest.mark.parametrize("k", [7, 16])
@pytest.mark.parametrize("has_terms", [False, True])
def test_eps_is_compared_beside_an_f32_norm_weight(comm, k, has_terms):
    a, w, weight = normal(comm, 0, k), normal(comm, 1, 8, k), normal(comm, 2, 8, dtype=torch.float32)
    terms = {"bias": weight.bfloat16(), "residual": weight} if has_terms else {}
    with xt.Comm() as own, raises("mismatch", "the norm's eps") as caught:
        own.gemm_allreduce(a, w, norm_weight=weight, eps=1.0 + (comm.rank == 1), **terms)
    assert caught.value.ranks == [1]


@needs_peers
def test_an_f32_bias_is_compared(comm):
    a, w, term = normal(comm, 0, 32), normal(comm, 1, 8, 32), normal(comm, 2, 8, dtype=torch.float32)
    with xt.Comm() as own, raises("mismatch", "in the bias"):
        own.gemm_allreduce(a, w, bias=term if comm.rank == 1 else None, residual=term)


@needs_peers
def test_a_layer_blames_the_line_that_called_it(comm):
    with xt.Comm() as own:
        layer = xt.RowParallelLinear(normal(comm, 0, 8, 32), own)
        with raises("mismatch") as caught:
            line = next_line()
            layer(normal(comm, 0, 1 + (comm.rank == 1), 32))
    assert caught.value.ranks == [1]
    assert line in str(caught.value)


@needs_peers
def test_a_missing_rank_is_named_with_its_last_line(comm):
    x = integers(comm, 0, 4)
    with xt.Comm() as own:
        line = next_line()
        own.all_reduce(x)
        comm.barrier()
        own.timeout = 0.3 if comm.rank == 0 else None
        if comm.rank == 1:
            comm.barrier()
        with raises("timeout") as caught:
            own.all_reduce(x)
        if comm.rank != 1:
            comm.barrier()
    assert 1 in caught.value.ranks
    assert re.search(f"rank 1 last made call .*{line}", str(caught.value))


@needs_peers
def test_a_rank_that_never_makes_the_communicator_is_named(comm, monkeypatch):
    monkeypatch.setattr(_rendezvous, "_PATIENCE_MIN", 0)
    if comm.rank != 0:
        comm.barrier()
    with raises("timeout", "did not come within") as caught:
        xt.Comm(timeout=0.1)
    if comm.rank == 0:
        comm.barrier()
    assert caught.value.ranks == list(range(1, comm.size))


@needs_peers
def test_a_rank_that_leaves_by_an_exception_releases_the_others(comm):
    if comm.rank == 1:
        with pytest.raises(ZeroDivisionError), xt.Comm(timeout=None):
            raise ZeroDivisionError
    else:
        with xt.Comm(timeout=None) as own, raises("peer") as caught:
            own.all_reduce(integers(comm, 0, 4))
        assert caught.value.ranks == [1]


def close_and_leave(own):
    own.close()
    sys.exit()


@needs_peers
@pytest.mark.parametrize("closes", [False, True])
def test_a_signal_handler_runs_during_a_wait_and_may_end_it(comm, closes):
    with xt.Comm(timeout=None) as own:
        comm.barrier()
        if comm.rank == 0:
            handler = (lambda *_: close_and_leave(own)) if closes else signal.default_int_handler
            before = signal.signal(signal.SIGINT, handler)
            with pytest.raises(SystemExit if closes else KeyboardInterrupt):  # noqa: PT012
                threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
                own.all_reduce(integers(comm, 0, 4))
            signal.signal(signal.SIGINT, before)
        comm.barrier()


def test_communicators_close_in_any_order_and_leave_nothing_open(comm):
    def cycle():
        comms = [xt.Comm(device="cpu") for _ in range(2)]
        for each in comms:
            assert each.all_reduce(torch.ones(1)).item() == comm.size
        for each in comms * 2 if comm.rank % 2 else reversed(comms):
            each.close()
        return comms[0]

    cycle()
    descriptors = len(os.listdir("/proc/self/fd"))
    closed = cycle()
    assert len(os.listdir("/proc/self/fd")) == descriptors
    assert closed.closed
    with raises("closed"):
        closed.all_reduce(torch.ones(1))


def test_threads_with_a_communicator_each(comm):
    comms, results = [xt.Comm(device="cpu") for _ in range(2)], {}

    def run(index):
        results[index] = [comms[index].all_reduce(torch.full((9,), index + step)) for step in range(50)]

    threads = [threading.Thread(target=run, args=(index,)) for index in range(2)]
    for thread in threads:
        thread.start()
    for index, thread in enumerate(threads):
        thread.join()
        comms[index].close()
        assert_equal(torch.stack(results[index])[:, 0], (torch.arange(50) + index) * comm.size)


def test_a_call_with_no_python_frame_above_it(comm):
    x, deadline = torch.ones(1), time.monotonic() + 60
    with xt.Comm(device="cpu") as own:
        _thread.start_new_thread(own.all_reduce_, (x,))
        while x._version == 0 and time.monotonic() < deadline:
            time.sleep(0.001)
    assert (x._version, x.item()) == (1, comm.size)


ENDINGS = """
import os, sys, threading, torch, torch.distributed as dist, xrun, xrun.torch as xt
rank = int(os.environ["RANK"])
dist.init_process_group("gloo", init_method=sys.argv[1], rank=rank, world_size=int(os.environ["WORLD_SIZE"]))
comm, idle = xt.Comm(device="cpu", timeout=None), xt.Comm(device="cpu", timeout=None)
dist.destroy_process_group()
if os.fork() == 0:
    sys.exit()
os.wait()
assert comm.all_reduce(torch.ones(1)).item() == comm.size
if rank == 1:
    exec(sys.argv[2])
try:
    comm.all_reduce(torch.ones(1))
except xrun.Error as error:
    print(error.kind, error.ranks)
"""


@pytest.mark.slow
@needs_peers
@pytest.mark.parametrize(("ending", "status"), [("1 / 0", 1), ("os._exit(7)", 7)])
def test_the_end_of_a_process_with_open_communicators(comm, shared_folder, ending, status):
    command = [sys.executable, "-c", ENDINGS, f"file://{shared_folder}/store{status}", ending]
    ended = subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=300)
    assert (ended.returncode, ended.stdout) == ((status, "") if comm.rank == 1 else (0, "peer [1]\n"))
