"""Compiling a run's cells, and computing and writing their missing chunks side by side."""

import contextlib
import heapq
import itertools
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from rich import progress as bars

from bvmjax.study import mappings, rows, stopping
from bvmjax.study.device import Device
from bvmjax.study.examiner import compile_distances
from bvmjax.study.forecast import forecast
from bvmjax.study.options import Options
from bvmjax.study.parallel import in_parallel
from bvmjax.study.parts import Parts
from bvmjax.study.plan import Task
from bvmjax.study.routing import Router
from bvmjax.study.spec import Study
from bvmjax.study.store import Store


class Scheduler(NamedTuple):
    """For one run."""

    study: Study
    parts: Parts
    device: Device
    store: Store
    options: Options
    bar: bars.Progress

    def complete(self, tasks: list[Task]) -> bool:
        """Do this shard's share, and tell whether the time sufficed."""
        if missing := self.store.missing():
            self.store.withdraw_tables()
        pending = [t for t in tasks if (t.method, t.n) in missing or self._lacks_forecast(t)]
        waves = list(mappings.waves(pending, lambda task: task.mappings))
        for number, wave in enumerate(waves, start=1):
            mappings.release_if_crowded()
            part = f", part {number} of {len(waves)}" if len(waves) > 1 else ""
            workers = self.device.workers(max(task.bytes for task in wave))
            unfinished = [task for task in wave if (task.method, task.n) in missing]
            self._compute(self._prepare(wave, unfinished, workers, part), workers, part)
        return not (self.store.missing() or any(map(self._lacks_forecast, tasks)))

    def _lacks_forecast(self, task: Task) -> bool:
        return task.cell.examiner is not None and not self.store.has_forecast(task.method, task.n)

    def _in_time(self, function: Callable) -> Callable:
        return lambda item: None if self.options.out_of_time() else function(item)

    def _prepare(
        self, wave: list[Task], unfinished: list[Task], workers: int, part: str
    ) -> list[Router]:
        routers: list[Router] = []
        most = stopping.at_once(self.study, self.options.shard.total)

        def route(task: Task) -> None:
            routers.append(Router(task, self.study.seed, most, self.device))

        def foresee(task: Task) -> None:
            self.store.add_forecast(task.method, task.n, forecast(task, self.parts))

        # Methods at one n often share a kernel, for which one worker would wait on another.
        methods = list(self.study.methods)
        jobs = [(route, t) for t in sorted(unfinished, key=lambda t: methods.index(t.method))]
        jobs += [(foresee, task) for task in wave if self._lacks_forecast(task)]
        jobs += [(lambda task: compile_distances(), t) for t in unfinished[:1] if t.cell.examiner]
        with self._timed("compile_seconds"):
            work = self._in_time(lambda job: job[0](job[1]))
            prepared = in_parallel(work, jobs, workers, self.device)
            list(self.bar.track(prepared, len(jobs), description=f"Compiling{part}"))
        return sorted(routers, key=lambda router: router.task.n)

    def _compute(self, routers: list[Router], workers: int, part: str) -> None:
        """Pass after pass, as a target standard error asks for more."""
        line, done = self.bar.add_task(f"Running{part}"), 0.0

        def compute(chunk: tuple[range, Router]) -> tuple[range, Router, dict[str, np.ndarray]]:
            return *chunk, chunk[1](chunk[0])

        with self._timed("run_seconds"):
            while not self.options.out_of_time():
                missing = self.store.missing()
                gaps = {r: g for r in routers if (g := missing.get((r.task.method, r.task.n)))}
                # The bar counts work, so the time left holds across cheap and costly cells.
                left = sum(sum(map(len, each)) * r.nanoseconds for r, each in gaps.items())
                self.bar.update(line, total=done + left, completed=done)
                if not gaps:
                    return
                # Cells advance together, so a study that is cut short has something of each.
                streams = (r.chunks(self.store.before_next_checkpoint(gaps[r])) for r in gaps)
                merged = heapq.merge(*streams, key=lambda chunk: chunk[0].start)
                chunks = itertools.takewhile(lambda _: not self.options.out_of_time(), merged)
                for work in in_parallel(
                    self._in_time(compute), chunks, workers, self.device, then=self._write
                ):
                    done += work
                    self.bar.update(line, completed=done)

    def _write(self, computed: tuple[range, Router, dict[str, np.ndarray]] | None) -> float:
        if computed is None:
            return 0.0
        indices, router, results = computed
        task = router.task
        table = rows.tabulate(
            self.study, task.method, task.n, task.cell.prior.sizes, indices, results
        )
        self.store.write_chunk(task.method, task.n, indices, table)
        return len(indices) * router.nanoseconds

    @contextlib.contextmanager
    def _timed(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self.store.record(**{name: time.perf_counter() - start})
