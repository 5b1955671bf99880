"""Running jobs on all cores, and showing how far they are."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from typing import TypeVar

from rich import progress as bars
from rich.console import Console

from bvmjax.study.device import Device, numerical_settings

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


def in_parallel(
    function: Callable[[Item], Outcome], items: Iterable[Item], workers: int | None = None
) -> Iterator[Outcome]:
    """Outcomes as they come. After an error or Ctrl-C, what has begun ends and no more begins."""

    def call(item: Item) -> Outcome:
        with numerical_settings():
            return function(item)

    waiting, workers = iter(items), workers or Device.default().cores
    with futures.ThreadPoolExecutor(workers) as pool:
        running = {pool.submit(call, item) for item in itertools.islice(waiting, workers)}
        while running:
            done, running = futures.wait(running, return_when=futures.FIRST_COMPLETED)
            outcomes = [future.result() for future in done]
            running |= {pool.submit(call, item) for item in itertools.islice(waiting, len(done))}
            yield from outcomes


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
