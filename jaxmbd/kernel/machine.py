"""A scalar program as machine code, which runs batches on threads."""

import collections
import ctypes
import functools
import math
import os
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm
import numpy as np

from jaxmbd.kernel.compiler import compiled
from jaxmbd.kernel.flow import Buffer, Procedure, live_items
from jaxmbd.kernel.llvm_ir import print_module

_CACHE_LINE = 64
_MAX_GROUPS_PER_TASK = 256  # bounds the address table, and keeps the threads evenly loaded
_MAX_KEPT_SCRATCH = 2**26  # bytes. Fresh pages can cost more than a short call itself.
_ENTRY_TYPE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)


@functools.cache
def simd_lanes() -> int:
    """How many runs share one instruction stream on this processor."""
    return 8 if llvm.get_host_cpu_features().get("avx512f") else 4


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@functools.cache
def _thread_pool() -> ThreadPoolExecutor:
    """Starting threads afresh can take longer than a short batch."""
    return ThreadPoolExecutor(os.cpu_count(), "jaxmbd")


class Kernel:
    """Machine code that fills the `wanted` outputs of a procedure, `lanes` runs at a time."""

    def __init__(self, procedure: Procedure, wanted: Sequence[int], lanes: int):
        outputs = [procedure.outputs[i] for i in wanted]
        live = live_items(procedure.body, outputs)
        operands = [*procedure.inputs, *outputs]
        own = [item for item in live if isinstance(item, Buffer) and item not in operands]
        self._lanes = lanes
        self._spare_scratch: collections.deque[np.ndarray] = collections.deque(maxlen=1)
        self._constants = [buffer.data for buffer in own if buffer.data is not None]
        scratch = [buffer for buffer in own if buffer.data is None]
        lines = [math.ceil(b.size * b.dtype.itemsize / _CACHE_LINE) for b in scratch]
        # An odd number of cache lines apart, so that lanes do not compete for one cache set.
        *starts, self._scratch_bytes = _CACHE_LINE * np.cumsum([0, *lines])
        self._scratch_bytes |= _CACHE_LINE
        buffers = [*operands, *(buffer for buffer in own if buffer.data is not None)]
        places = dict(zip(scratch, starts, strict=True))
        self._engine = compiled(
            print_module(procedure.body, buffers, places, live, lanes), procedure.has_rows
        )
        self._entry = _ENTRY_TYPE(self._engine.get_function_address("kernel"))

    def __call__(self, arrays: Sequence[np.ndarray], batch: tuple[int, ...]) -> None:
        """Run on the inputs, then the outputs: C-ordered, with leading axes that fit `batch`.

        An input whose leading axis has length 1 is shared by all runs along that axis.
        """
        arrays = [*arrays, *(data[(None,) * len(batch)] for data in self._constants)]
        starts = np.array([array.ctypes.data for array in arrays], np.intp)
        strides = np.array(
            [[a.strides[axis] * (a.shape[axis] > 1) for a in arrays] for axis in range(len(batch))],
            np.intp,
        ).reshape(len(batch), len(arrays))
        runs = math.prod(batch)
        groups = math.ceil(runs / self._lanes)
        threads = min(usable_cores(), groups)
        if threads == 0:
            return
        per_task = min(math.ceil(groups / (16 * threads)), _MAX_GROUPS_PER_TASK)
        tasks: Iterator[int] = iter(range(0, groups, per_task))
        lock = threading.Lock()

        def next_task() -> int | None:
            with lock:
                return next(tasks, None)

        def work() -> None:
            scratch = self._borrowed_scratch()
            lane_starts = scratch.ctypes.data + self._scratch_bytes * np.arange(self._lanes)
            for first in iter(next_task, None):
                count = min(per_task, groups - first)
                numbers = first * self._lanes + np.arange(count * self._lanes)
                # Spare lanes repeat the last run: they write the same values to the same places.
                places = np.unravel_index(np.minimum(numbers, runs - 1), batch or (1,))
                operands = starts + np.stack(places, axis=1)[:, : len(batch)] @ strides
                table = np.empty((count, len(arrays) + 1, self._lanes), np.intp)
                table[:, :-1] = operands.reshape(count, self._lanes, -1).swapaxes(1, 2)
                table[:, -1] = lane_starts
                self._entry(table.ctypes.data, count)
            if scratch.nbytes <= _MAX_KEPT_SCRATCH:
                self._spare_scratch.append(scratch)

        # ctypes releases the interpreter lock.
        helpers = [_thread_pool().submit(work) for _ in range(threads - 1)]
        try:
            work()
        finally:
            for helper in helpers:
                if not helper.cancel():
                    helper.result()

    def _borrowed_scratch(self) -> np.ndarray:
        try:
            return self._spare_scratch.pop()
        except IndexError:
            return np.empty((self._lanes, self._scratch_bytes), np.uint8)
