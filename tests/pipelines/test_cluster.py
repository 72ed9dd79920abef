"""Real Dask processes, all on loopback."""

import ipaddress
import json
import shutil
import signal
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import dask
import distributed
import pandas as pd
import psutil
import pytest

from pipelines import audit, paper
from tfp_robust.errors import InputError
from tfp_robust.runner import cluster, worker

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
IN_THREADS = {
    "processes": False,
    "host": "127.0.0.1",
    "protocol": "tcp",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
}
RESULTS = "reports/tiny/paper/results.csv"


def wait_for(condition, process):
    deadline = time.monotonic() + 600
    while not (found := condition()):
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


def test_a_worker_killed_in_mid_training_changes_no_result(study, tiny_config, tmp_path, start):
    with ExitStack() as stack:

        def started(*arguments):
            process = stack.enter_context(start("-m", *arguments))
            stack.callback(process.kill)
            return process

        file = tmp_path / "scheduler.json"
        scheduler = started("dask", "scheduler", *LOOPBACK, "--port", 0, "--scheduler-file", file)
        wait_for(lambda: file.exists() and file.read_text().endswith("}"), scheduler)
        address = json.loads(file.read_text())["address"]
        # Two threads each, since jobs must not overlap in one process even where Dask would let them.
        workers = [started("dask", "worker", address, *LOOPBACK, "--no-nanny", "--nthreads", 2) for _ in range(2)]
        client = stack.enter_context(distributed.Client(address, set_as_default=False))
        client.wait_for_workers(2, timeout=120)
        processes = client.run(lambda: psutil.Process().pid)
        run = started("pipelines.paper", "--config", tiny_config, "--out", tmp_path, "--scheduler", address)
        wait_for(lambda: list(tmp_path.glob("saved_models/tiny/checkpoints/bnn-flipout*.npz")), run)
        for process in workers:
            process.send_signal(signal.SIGSTOP)  # so that the training cannot end before the right one is found
        (busy,) = (at for at, keys in client.processing().items() if any("training-bnn-flipout" in key for key in keys))
        next(process for process in workers if process.pid == processes[busy]).kill()
        for process in workers:
            process.send_signal(signal.SIGCONT)
        assert not list(tmp_path.glob("saved_models/tiny/bnn-flipout*"))
        errors = run.communicate(timeout=600)[1]
        assert run.returncode == 0, errors
        assert len(client.nthreads()) == 1
        assert not client.run_on_scheduler(lambda: "tensorflow" in sys.modules)
    assert (tmp_path / RESULTS).read_text() == (study / RESULTS).read_text()
    for serial in study.glob("saved_models/tiny/*/*.npz"):
        assert (tmp_path / serial.relative_to(study)).exists()  # the names hash the weights that made them


def test_local_workers_listen_on_loopback_alone_and_audit_as_one_process_does(study, tiny_config, tmp_path, start):
    short = {"models": "cnn", "attacks": "fgsm", "epsilons": "0.1", "l2_epsilons": "none", "steps": 2}
    config = tmp_path / "audit.toml"
    config.write_text("queries = 2\nperturbations = []\n" + tiny_config.read_text())
    first, second = (shutil.copytree(study, tmp_path / name) for name in ("workers", "serial"))
    options = [part for key, value in short.items() for part in (f"--{key.replace('_', '-')}", value)]
    with start("-m", "pipelines.audit", "--config", config, "--out", first, "--workers", 2, *options) as run:
        wait_for(lambda: list(first.glob("saved_models/tiny/.locks/run-*")), run)
        family = [psutil.Process(run.pid), *psutil.Process(run.pid).children(recursive=True)]
        listening = [c.laddr.ip for p in family for c in p.net_connections() if c.status == psutil.CONN_LISTEN]
        serial = audit.run(config, out=second, **short)
        errors = run.communicate(timeout=600)[1]
    assert run.returncode == 0, errors
    assert len(listening) >= 3
    assert all(ipaddress.ip_address(ip).is_loopback for ip in listening)
    assert [line for line in errors.splitlines() if not line.startswith("Jobs")] == []
    assert not psutil.wait_procs(family, timeout=30)[1]
    pd.testing.assert_frame_equal(type(serial).read(first / "reports/tiny/audit").rows, serial.rows)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tmp: {"code": "other"}, "runs other code"),
        (lambda tmp: {"token": tmp / "elsewhere"}, "does not see .*share"),
        (lambda tmp: {"fingerprint": "other"}, "finds other digits images"),
    ],
)
def test_a_worker_that_would_do_something_else_is_refused(tiny_config, tmp_path, monkeypatch, change, message):
    monkeypatch.setattr(cluster, "Order", lambda **given: worker.Order(**given | change(tmp_path)))
    with (
        distributed.LocalCluster(n_workers=1, **IN_THREADS) as threads,
        pytest.raises(InputError, match=f"^the worker at .* {message}"),
    ):
        paper.run(tiny_config, out=tmp_path, scheduler=threads.scheduler_address)
    assert not list(tmp_path.glob("saved_models/tiny/[!.]*"))


def test_a_scheduler_that_goes_away_gets_one_line(tiny_config, tmp_path, capsys):
    with distributed.LocalCluster(n_workers=0, **IN_THREADS) as threads, ThreadPoolExecutor() as pool:
        run = pool.submit(paper.run, tiny_config, out=tmp_path, scheduler=threads.scheduler_address)
        while not run.done() and "Waiting for a worker" not in capsys.readouterr().err:
            time.sleep(0.05)
        threads.close()
        with pytest.raises(InputError, match="scheduler went away"):
            run.result(timeout=120)


def test_a_scheduler_that_is_not_there_gets_one_line(tmp_path):
    with socket.socket() as closed, dask.config.set({"distributed.comm.timeouts.connect": "200ms"}):
        closed.bind(("127.0.0.1", 0))
        for address in (f"tcp://127.0.0.1:{closed.getsockname()[1]}", "nonsense://", ""):
            with pytest.raises(SystemExit, match=r"^error: .*scheduler"):
                paper.main(["--scheduler", address, "--out", str(tmp_path)])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("command", "arguments", "message"),
    [
        (paper, ["--workers", "2", "--scheduler", "tcp://127.0.0.1:1"], "one of the two"),
        (paper, ["--workers", "0"], "'workers' = 0"),
    ],
)
def test_options_that_cannot_work_are_refused(command, arguments, message):
    with pytest.raises(SystemExit, match=f"^error: .*{message}"):
        command.main(arguments)


def test_dask_is_needed_only_when_asked_for(study, tiny_config, tmp_path, start):
    script = "import sys; sys.modules.update(dask=None, distributed=None); from pipelines.paper import main; main()"
    command = ["-c", script, "--config", tiny_config, "--out", shutil.copytree(study, tmp_path / "out")]
    plain, asked = start(*command), start(*command, "--workers", 2)
    assert (
        asked.communicate(timeout=600)[1]
        == 'error: --workers and --scheduler need Dask: in a clone, pip install ".[cluster]"\n'
    )
    assert "Report: " in plain.communicate(timeout=600)[0]
