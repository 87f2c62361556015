"""The open communicators, by name, since an operator cannot take an object; and how they end.

As with PyTorch's process groups, the garbage collector closes none: it would run at another moment on each
rank, and perhaps inside a graph's capture.
"""

import atexit
import ctypes
import itertools
import os
import sys
from collections import Counter
from typing import NamedTuple

import torch
import torch.distributed as dist

from xrun._error import Error
from xrun._library import lib
from xrun.torch._rendezvous import Rendezvous
from xrun.torch._site import call_site
from xrun.torch._world import World

_NO_LIMIT = -1

_serials = itertools.count()
_made: Counter[tuple[int, ...]] = Counter()
_open: dict[str, "Group"] = {}
_lingering: list[World] = []  # closed, but perhaps still used by a CUDA graph


class Identity(NamedTuple):
    """What a communicator means in another process, where its name may be that of any other."""

    members: tuple[int, ...]
    rank: int
    device_type: str
    serial: int  # among the communicators of these members, so all of them have the same


class Group:
    def __init__(self, group: dist.ProcessGroup, device: torch.device, timeout: float | None, check: bool) -> None:
        self.rank = group.rank()
        self.size = group.size()
        # torch.compile caches code by its arguments, and the shapes of results depend on the size.
        self.name = f"comm{next(_serials)}of{self.size}"
        self.worlds: dict[torch.device, World] = {}
        self.device = device
        self.set_timeout(timeout)
        self._check = check
        store = group.get_group_store()
        self._store = dist.PrefixStore(f"xrun/{store.add(f'xrun/made-by/{self.rank}', 1)}", store)
        members = dist.get_process_group_ranks(group)
        ranks = tuple(members)
        _made[ranks] += 1
        self.identity = Identity(ranks, self.rank, device.type, _made[ranks])
        is_whole = members == list(range(dist.get_world_size()))
        self._numbering = "" if is_whole else f"\n  ranks are numbered in the process group of the ranks {members}"
        self.open(device)
        _open[self.name] = self

    def set_timeout(self, seconds: float | None) -> None:
        if seconds is not None and not (isinstance(seconds, int | float) and seconds > 0):
            raise Error("argument", f"timeout must be a positive number of seconds or None, not {seconds!r}")
        self.timeout = seconds
        for each in self.worlds.values():
            with each.lock:
                each.call(lib.xrun_set_timeout, seconds or _NO_LIMIT)

    def open(self, device: torch.device) -> World:
        """Collective. A communicator of GPUs takes CPU tensors too, and opens their backend at the first."""
        if device != self.device and device.type != "cpu":
            raise Error(
                "argument",
                f"the tensor is on {device}, but the communicator is for {self.device}: "
                "call torch.cuda.set_device before making it, or give it a device",
            )
        store = dist.PrefixStore(device.type, self._store)
        rendezvous = Rendezvous(store, self.rank, self.size, self.timeout, call_site(0))
        try:
            world = World(
                device,
                self._numbering,
                rank=self.rank,
                rendezvous=ctypes.pointer(rendezvous.described()),
                timeout=self.timeout or _NO_LIMIT,
                no_check=not self._check,
                await_peers=self._check,
            )
        except Error as failure:
            raise rendezvous.failure or failure from None
        self.worlds[device] = world
        return world


def find(name: str) -> Group:
    if name not in _open:
        raise Error("closed", "the communicator is closed")
    return _open[name]


def find_like(saved: Identity) -> Group:
    """Any of the same ranks gives the same results. Among several, every rank chooses the same one."""
    fitting = [each for each in _open.values() if each.identity[:2] == (saved.members, saved.rank)]
    if not fitting:
        raise Error(
            "argument",
            f"this was saved by rank {saved.rank} of a communicator of the ranks {list(saved.members)}, and this "
            "process is not that rank of an open one: make the communicator first, and load each rank's own file",
        )
    return max(fitting, key=lambda each: (each.device.type == saved.device_type, each.identity == saved))


def is_open(name: str) -> bool:
    return name in _open


def world(name: str, device: torch.device) -> World:
    group = _open.get(name) or find(name)
    return group.worlds.get(device) or group.open(device)


def close(name: str, wait: bool) -> None:
    """With `wait`, a failure of the queued work that no call has reported yet is raised here."""
    if name in _open and torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
        raise Error("argument", "closing a communicator is not possible during graph capture")
    group = _open.pop(name, None)
    if group is None:
        return
    try:
        for each in group.worlds.values():
            if wait and each.device.type == "cuda" and not (each.has_failed or each.is_in_signal_handler()):
                each.synchronize()
    finally:
        _lingering.extend(group.worlds.values())
        _destroy_unused()


def _destroy_unused() -> None:
    _lingering[:] = [each for each in _lingering if not each.destroy()]


@atexit.register
def _close_all() -> None:
    ended_well = not hasattr(sys, "last_value")
    for name in reversed(list(_open)):
        try:
            close(name, wait=ended_well)
        except Error as failure:
            print(f"xrun: while closing: {failure}", file=sys.stderr)
    _destroy_unused()


def _forget_all() -> None:
    """A forked child, such as a data loader's worker, is no rank."""
    _open.clear()
    _lingering.clear()


os.register_at_fork(after_in_child=_forget_all)
