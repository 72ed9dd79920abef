"""Tasks side by side. Small batches and tracing leave a core idle, which a second task can use."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from threading import Event, Semaphore
from typing import TypeVar

import tensorflow as tf

from tfp_robust import quiet
from tfp_robust.core.arrays import Array
from tfp_robust.core.predictor import Predictor

Result = TypeVar("Result")

MOST_THREADS = 4
"""Each holds a batch in memory, and their Python code runs one at a time."""


def thread_count(model: Predictor, images: Array) -> int:
    """How many tasks may call forks of `model` at once: one, unless it is compiled, repeatable and on several CPUs."""
    if model.eager or tf.config.list_logical_devices("GPU") or not model.follows_seed(images):
        return 1
    return min(quiet.threads(), MOST_THREADS)


def in_order(
    task: Callable[[int, list[Result], Event], Result], needs: Sequence[Sequence[int]], threads: int
) -> Iterator[Result]:
    """The results of tasks by number, of which so many `threads` run at once.

    A `task` gets its number, the results of the earlier tasks that it `needs`, and an event that asks it to give up.
    """
    stopped, free = Event(), Semaphore(threads)
    if threads == 1 or not needs:
        results: list[Result] = []
        for number, needed in enumerate(needs):
            results.append(task(number, [results[n] for n in needed], stopped))
            yield results[-1]
        return

    def when_ready(number: int, needed: list[Future[Result]]) -> Result:
        earlier = [future.result() for future in needed]
        with free:
            return task(number, earlier, stopped)

    with ThreadPoolExecutor(len(needs)) as pool, ExitStack() as on_exit:
        on_exit.callback(stopped.set)
        futures: list[Future[Result]] = []
        for number, needed in enumerate(needs):
            futures.append(pool.submit(when_ready, number, [futures[n] for n in needed]))
        yield from (future.result() for future in futures)


@contextmanager
def in_background(task: Callable[[Event], Result], threads: int) -> Iterator[Callable[[], Result]]:
    """Yields a function that gives the result of `task`. With several `threads` it starts at once, and else when asked.

    The `task` gets an event that asks it to give up.
    """
    stopped = Event()
    with ThreadPoolExecutor(1) as pool, ExitStack() as on_exit:
        on_exit.callback(stopped.set)
        yield pool.submit(task, stopped).result if threads > 1 else partial(task, stopped)
