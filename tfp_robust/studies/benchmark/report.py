"""The outline of the benchmark's report, with its tables and its figure."""

from collections.abc import Iterator

import numpy as np

from tfp_robust import catalog
from tfp_robust.report.document import Document, Outline
from tfp_robust.report.outline import assemble
from tfp_robust.report.plot import Plot, canvas
from tfp_robust.report.table import Table
from tfp_robust.report.text import NONE, listed
from tfp_robust.studies.benchmark.results import Benchmark
from tfp_robust.studies.benchmark.task_list import TASKS

MEASURES = {"accuracy": ("Accuracy (%)", ".1f"), "median_l2": ("Median L₂", ".3f"), "loss": ("Loss", ".2f")}


class BenchmarkReport(Benchmark):
    """The benchmark's results. `print` gives a summary, and `write` the whole report."""

    def document(self) -> Document:
        """The report's paragraphs, tables and figures."""
        sections: Outline = {"Speed": [_speed(self), _ratios(self)], "Trials": [_trials(self)], "Set-up": _set_up(self)}
        return assemble(self, f"Speed beside other libraries: {self.title}", sections, timings=self.timings)


def _ms(value: float) -> str:
    return np.format_float_positional(value, 3, unique=False, fractional=False, trim="k").rstrip(".")


def _quality(task: str, value: float) -> str:
    return NONE if np.isnan(value) else format(value, MEASURES[TASKS[task].measure][1])


def _speed(benchmark: Benchmark) -> Table:
    header = [
        ["", "", "", *["ms an image"] * 2, *["Ratio"] * 2, *["Result"] * 3],
        ["Task", "Fastest peer", "Images", "Ours", "Peer", "Median", "Range", "Measure", "Ours", "Peer"],
    ]
    body = [
        [
            *(row.task, f"{row.peer}, {row.peer_setup}", f"{row.n:,}", _ms(row.ours_ms), _ms(row.peer_ms)),
            *(f"{row.ratio:.2f}", f"{row.ratio_min:.2f}{NONE}{row.ratio_max:.2f}", MEASURES[row.measure][0]),
            *(_quality(row.task, row.ours_quality), _quality(row.task, row.peer_quality)),
        ]
        for row in benchmark.rows.itertuples()
    ]
    caption = (
        f"Median times of {benchmark.settings['runs']} runs taken in turns. The ratio is the peer's median over ours, "
        "and its range is over the pairs of runs. Results are means over the runs; after an attack, lower is stronger."
    )
    if any(TASKS[task].autoattack for task in benchmark.rows.task):
        caption += " AutoAttack runs once, between runs of ours."
    return Table("speed", caption, header, body, stubs=1)


def _ratios(benchmark: Benchmark) -> Plot:
    rows = benchmark.rows
    figure = canvas(0.6 + 0.2 * len(rows))
    axes = figure.subplots()
    axes.axvline(1, color="black", linewidth=0.6)
    axes.hlines(rows.task, rows.ratio_min, rows.ratio_max, color="#0072B2", linewidth=0.8)
    axes.plot(rows.ratio, rows.task, "o", color="#0072B2", markersize=3.4)
    axes.set(xscale="log", ylim=(len(rows) - 0.5, -0.5), xlabel="The fastest peer's time over ours")
    low, high = axes.get_xlim()
    ticks = [tick for tick in (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100) if low <= tick <= high]
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.minorticks_off()
    axes.grid()
    return Plot("ratios", "Marks are ratios of medians, and lines are ranges over the pairs of runs.", figure)


def _trials(benchmark: Benchmark) -> Table:
    trials = benchmark.timings[benchmark.timings.run == 0]
    body = [
        [row.task, row.library, row.setup, f"{row.n:,}", _ms(row.ms), _quality(row.task, row.quality)]
        for row in trials.itertuples()
    ]
    caption = (
        "One run of every set-up, after one image to compile it. "
        "The peers within 15 % of the fastest went on to the runs that count."
    )
    return Table("trials", caption, [["Task", "Library", "Set-up", "Images", "ms an image", "Result"]], body)


def _set_up(benchmark: Benchmark) -> Iterator[str]:
    settings, record = benchmark.settings, benchmark.records[0]
    machine, attack = record["environment"], settings["attack"]
    step = min(attack["pgd"]["reach"] / attack["pgd"]["steps"], 1)
    tasks = [f"{task}: {TASKS[task].label.format(**attack, step=step)}." for task in benchmark.rows.task]
    used = {name: number for each in benchmark.records for name, number in each["environment"]["versions"].items()}
    versions = listed([f"{name} {number}" for name, number in used.items()])
    if settings["preset"] == "quick":
        yield "The quick preset gives short attacks a few images, as a trial run. Do not cite its figures."
    yield " ".join(tasks)
    yield (
        f"The models are VGG-16 at {record['architecture']['width']:g} of its width. The peers get their layers "
        "compiled into one frozen graph, and ours get the same weights with batch normalization folded in."
    )
    if any(TASKS[task].autoattack for task in benchmark.rows.task):
        yield (
            "AutoAttack gets a PyTorch copy in float32, with constant weights, batch normalization folded in and the "
            "channels last in memory. The audit searches in bfloat16 if the processor has it. Both sides run on the "
            f"CPU, where the number of threads is {machine['threads']}."
        )
    yield f"Machine: {machine['system']}, with {machine['cpus']} CPUs and {machine['gpus']} GPUs. Versions: {versions}."
    if credit := catalog.CREDITS.get(settings["dataset"]):
        yield f"Data: {credit}."
