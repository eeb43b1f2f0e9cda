"""What the benchmarks share: a stopwatch, and a fresh process on chosen cores."""

import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor

import jax


def seconds(function, *arguments, repeats=1):
    def once():
        begun = time.perf_counter()
        jax.block_until_ready(function(*arguments))
        return time.perf_counter() - begun

    return min(once() for _ in range(repeats))


def interleaved(calls, rounds):
    """The best seconds of each named call. They take turns, so a busy spell slows none alone."""
    table = [{name: call() for name, call in calls.items()} for _ in range(rounds)]
    return {name: min(row[name] for row in table) for name in calls}


def in_new_process(cores, function, *arguments):
    os.sched_setaffinity(0, cores)  # the child inherits it, and so do all of its threads
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
