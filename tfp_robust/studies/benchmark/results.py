"""The benchmark's records as tables."""

from functools import cached_property
from typing import Any

import pandas as pd

from tfp_robust.report.results import Report
from tfp_robust.studies.benchmark.task_list import OURS, TASKS


class Benchmark(Report):
    """The time of each task, for our code and for other libraries'."""

    @cached_property
    def timings(self) -> pd.DataFrame:
        """Every run of every set-up. Run 0 is the trial."""
        rows = [{"task": record["task"], **row} for record in self.records for row in record["timings"]]
        return pd.DataFrame(rows).astype({"quality": float})

    @cached_property
    def rows(self) -> pd.DataFrame:
        """For each task, ours against the peer's set-up with the lowest median time."""
        counted = self.timings[self.timings.run > 0]
        return pd.DataFrame([_compare(str(task), runs) for task, runs in counted.groupby("task", sort=False)])

    def __str__(self) -> str:
        shown = self.rows[["task", "peer", "ratio", "ours_ms", "peer_ms", "measure", "ours_quality", "peer_quality"]]
        return shown.to_string(index=False, float_format="{:.2f}".format)


def _compare(task: str, runs: pd.DataFrame) -> dict[str, Any]:
    sides = {side: rows.set_index("run") for side, rows in runs.groupby(["library", "setup"], sort=False)}
    ours = sides.pop(next(side for side in sides if side[0] == OURS))
    (library, setup), peer = min(sides.items(), key=lambda side: side[1].ms.median())
    ratios = (peer.ms if len(peer) == len(ours) else peer.ms.item()) / ours.ms  # a slow peer runs only once
    return {
        "task": task,
        "peer": library,
        "ratio": peer.ms.median() / ours.ms.median(),
        "ratio_min": ratios.min(),
        "ratio_max": ratios.max(),
        "peer_setup": setup,
        "n": ours.n.iloc[0],
        "ours_ms": ours.ms.median(),
        "peer_ms": peer.ms.median(),
        "measure": TASKS[task].measure,
        "ours_quality": ours.quality.mean(skipna=False),
        "peer_quality": peer.quality.mean(skipna=False),
    }
