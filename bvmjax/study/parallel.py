"""Running jobs on all cores, and showing how far they are."""

import itertools
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from typing import Any

from rich import progress as bars
from rich.console import Console

from bvmjax.study.device import Device


def in_parallel[Item](
    function: Callable[[Item], Any],
    items: Iterable[Item],
    workers: int | None = None,
    device: Device | None = None,
    then: Callable[[Any], Any] = lambda outcome: outcome,
) -> Iterator[Any]:
    """Outcomes as they come. After an error or Ctrl-C, what has begun ends and no more begins.

    While one thread hands its outcome to `then`, another takes its place among the `workers`.
    """
    device = device or Device.default()
    waiting, workers = iter(items), workers or device.cores
    places, ended = threading.Semaphore(workers), threading.Event()

    def call(item: Item) -> Any:
        with places, device.in_use():
            if ended.is_set():
                return None
            outcome = function(item)
        return then(outcome)

    with futures.ThreadPoolExecutor(2 * workers) as pool:
        try:
            running = {pool.submit(call, item) for item in itertools.islice(waiting, 2 * workers)}
            while running:
                done, running = futures.wait(running, return_when=futures.FIRST_COMPLETED)
                outcomes = [future.result() for future in done]
                running |= {
                    pool.submit(call, each) for each in itertools.islice(waiting, len(done))
                }
                yield from outcomes
        finally:
            ended.set()


def say(message: str) -> None:
    """On the standard error stream."""
    print(message, file=sys.stderr, flush=True)


def progress_bar(shown: bool) -> bars.Progress:
    """On the standard error stream."""
    return bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeRemainingColumn(elapsed_when_finished=True),
        console=Console(stderr=True),
        speed_estimate_period=600,
        disable=not shown,
    )
