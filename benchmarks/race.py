"""Contenders take turns, each in a process of its own, so that drift hits them all alike."""

import multiprocessing
import statistics
import time
from dataclasses import dataclass

import psutil

from staer_hardware.watch import peak_memory_mb


@dataclass
class Timing:
    seconds: list[float]  # of one call, in each round
    peak_mb: float  # above what its imports took

    @property
    def mean(self):
        return statistics.fmean(self.seconds)


def _serve(pipe, make):
    try:
        call = make()
    except ModuleNotFoundError as error:
        return pipe.send(error.name)
    pipe.send(None)
    before = psutil.Process().memory_info().rss / 2**20
    call(), call()
    while seconds := pipe.recv():
        calls, started = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - started) < seconds:
            call()
            calls += 1
        pipe.send(elapsed / calls)
    return pipe.send(peak_memory_mb() - before)


def race(makers, rounds=5, seconds=1.0):
    """Each maker returns what is to be timed. Peers that aren't installed are left out."""
    context, pipes = multiprocessing.get_context("spawn"), {}
    for name, make in makers.items():
        ours, theirs = context.Pipe()
        context.Process(target=_serve, args=(theirs, make), daemon=True).start()
        theirs.close()
        if missing := ours.recv():
            print(f"{name}: left out, since {missing} is not installed")
            continue
        pipes[name] = ours
        _ask(ours, seconds / 4)  # to warm up
    times = [{name: _ask(pipe, seconds) for name, pipe in pipes.items()} for _ in range(rounds)]
    return {name: Timing([t[name] for t in times], _ask(pipe, 0)) for name, pipe in pipes.items()}


def _ask(pipe, seconds):
    pipe.send(seconds)
    return pipe.recv()


def show(title, timings, against):
    """Speed-ups over `against`, with their range over the rounds."""
    print(f"\n{title}\n| | ms | speed-up | range | peak MB |\n|---|---|---|---|---|")
    for name, timing in timings.items():
        ratios = [a / b for a, b in zip(timings[against].seconds, timing.seconds, strict=True)]
        print(
            f"| {name} | {1000 * timing.mean:.4g} | {timings[against].mean / timing.mean:.2f}× | "
            f"{min(ratios):.2f}–{max(ratios):.2f} | {timing.peak_mb:.0f} |",
            flush=True,
        )
