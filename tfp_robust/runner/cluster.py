"""A study's jobs on Dask. Only orders cross the network: data and results go through the shared folder."""

import logging
import os
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from tfp_robust.data import Dataset
from tfp_robust.errors import InputError, blamed_on
from tfp_robust.runner.jobs import Job, Run
from tfp_robust.runner.progress import Progress
from tfp_robust.runner.records import own_code
from tfp_robust.runner.settings import Settings

try:
    import dask
    import distributed

    from tfp_robust.runner.worker import CODE, Order, answer, perform
except ImportError:
    raise InputError('--workers and --scheduler need Dask: in a clone, pip install ".[cluster]"') from None

POLL = 0.5
"""Seconds between two polls of the scheduler."""

LOCAL = {
    # Dask's own values would give memory back to the system after every tensor, and change NumPy's threads.
    "distributed.nanny.pre-spawn-environ": {},
    # Ctrl-C reaches every process of the terminal. This one stops the workers.
    "distributed.worker.preload": ["import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"],
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
}


@contextmanager
def connected(settings: Settings) -> Iterator[Run]:
    """Start the local workers or reach the scheduler, and give what runs jobs there."""
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # or the first process takes all of every GPU
    with ExitStack() as stack:
        if settings.workers:
            stack.enter_context(dask.config.set(LOCAL))
            client = distributed.Client(stack.enter_context(_local(settings.workers)), set_as_default=False)
        else:
            with blamed_on(f"cannot reach a Dask scheduler at {settings.scheduler!r}"):
                client = distributed.Client(settings.scheduler, set_as_default=False)
        stack.callback(client.close)
        yield partial(_run, client)


def _local(workers: int) -> distributed.LocalCluster:
    """Whoever reaches a scheduler can run code, so it is on loopback and takes only a key that is made for this run."""
    logging.getLogger("distributed.nanny").setLevel(logging.ERROR)  # it warns when Ctrl-C ends a busy worker
    with blamed_on("cannot start the workers", "; a script must call run() under if __name__ == '__main__'"):
        return distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            security=True,
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            memory_limit=0,
            silence_logs=logging.CRITICAL,
        )


def _path(named: Any) -> str:
    return f"{named.__module__}:{named.__qualname__}"


def _run(
    client: distributed.Client, settings: Settings, data: Dataset, jobs: Sequence[Job], progress: Progress
) -> None:
    if not jobs:
        return
    token = settings.models_folder.absolute() / ".locks" / f"run-{uuid.uuid4().hex}"
    places = {key: value.absolute() for key, value in vars(settings).items() if isinstance(value, Path)}
    order = Order(
        settings_class=_path(type(settings)),
        settings=asdict(settings) | places,
        code=CODE,
        own_code=own_code(settings),
        folder=os.getcwd(),
        fingerprint=data.fingerprint,
        token=token,
        local=bool(settings.workers),
    )
    token.parent.mkdir(parents=True, exist_ok=True)
    token.touch()
    futures: dict[Job, distributed.Future] = {}
    try:
        probe = next(_finishing(client, [client.submit(answer, pure=False)], progress))
        with blamed_on("the cluster cannot run tfp_robust", ": install it for the scheduler and every worker"):
            probe.result()
        for place, job in enumerate(jobs):
            task = order, job.repeat, _path(job.work), job.arguments, *(futures[need] for need in job.needs)
            key = f"{job.stage.lower()}-{job.label}-{place}-{token.name}"
            futures[job] = client.submit(perform, *task, key=key, priority=-place)
        by_key, finishing = (
            {future.key: job for job, future in futures.items()},
            _finishing(client, futures.values(), progress),
        )

        def label(_: object) -> str:
            return f"{job.stage.lower()} {job.label}, repeat {job.repeat + 1}"

        for _ in progress.each("Jobs", jobs, label, alike=False):
            future = next(finishing)
            job = by_key[future.key]
            future.result()
    except distributed.KilledWorker:
        raise InputError(f"one worker after another died at {label(job)}: see their logs, and their memory") from None
    except (CancelledError, distributed.comm.CommClosedError, distributed.client.ClosedClientError):
        raise InputError("the Dask scheduler went away: the same command resumes") from None
    finally:
        token.unlink()


def _finishing(
    client: distributed.Client, futures: Iterable[distributed.Future], progress: Progress
) -> Iterator[distributed.Future]:
    """The futures as they end. A batch system may take every worker away for hours, so that is said and waited out."""
    ended, staffed = distributed.as_completed(futures, loop=client.loop), True
    while not ended.is_empty():
        if client.status != "running":
            raise CancelledError
        if ended.has_ready():
            yield next(ended)
            continue
        before, staffed = staffed, bool(client.nthreads())
        if before and not staffed:
            progress.say("Waiting for a worker to join the cluster")
        time.sleep(POLL)
