"""The figures that the README and the docs state, against the committed results."""

import re

import pandas as pd
import pytest

from tfp_robust import catalog
from tfp_robust.files import read_json
from tfp_robust.report.intervals import student
from tfp_robust.report.text import mean_and_spread, signed, with_interval
from tfp_robust.studies.audit.requirements import Requirement
from tfp_robust.studies.audit.results import Audit
from tfp_robust.studies.benchmark.results import Benchmark
from tfp_robust.studies.benchmark.task_list import TASKS
from tfp_robust.studies.certify.report import CertifyReport
from tfp_robust.studies.defenses.results import Defenses
from tfp_robust.studies.detectors.results import Detectors
from tfp_robust.studies.harden.report import HardenReport
from tfp_robust.studies.paper.differences import BAYESIAN, differences
from tfp_robust.studies.paper.results import Results
from tfp_robust.studies.posteriors.results import Posteriors
from tfp_robust.studies.segmentation.results import Segmentation


@pytest.mark.parametrize(("column", "dataset"), [(0, "gtsrb"), (1, "planesnet")])
def test_the_documented_claims_are_the_published_ones(root, column, dataset):
    results, page = (
        Results.read(root / f"reports/published-{dataset}/paper"),
        (root / "docs/results.md").read_text("utf-8"),
    )
    found = differences(results).query("epsilon != 0.15").set_index(["first", "second", "measure"])

    def table(text, stub):
        for *names, cells in re.findall(rf"(?m)^\| {stub} \| (.+) \|$", text):
            cells = cells.split(" | ")
            yield names, cells[len(cells) // 2 * column :][: len(cells) // 2]

    measures = ["attacks", "perturbations", "attacks", "cpu_seconds", "cpu_seconds"]
    *claims, alarm, clean, _, _ = page.split("\n## ")[1:]
    lines = [(m, *line) for m, text in zip(measures, claims, strict=True) for line in table(text, "(.+) less (.+?)")]
    assert len(lines) == 9
    for measure, names, (*paper, ours) in lines:
        row = found.loc[*names, measure]
        assert ours == with_interval((row.value, row.low, row.high), "+.1f")
        assert paper == ["none" if pd.isna(row.paper) else signed(row.paper)] * (measure != "cpu_seconds")

    accuracies = results.rows.query("condition == 'clean'").groupby("model").accuracy
    assert {kind: ours for (kind,), (_, ours) in table(clean, "`(.+)`")} == accuracies.agg(mean_and_spread).to_dict()

    def beside_the_control(rows, value, group=BAYESIAN[1]):
        repeats = rows.pivot_table(value, "repeat", "model")
        own = repeats[list(group)].mean(axis=1)
        return [f"{own.mean():.1f}", with_interval(student(own - repeats[catalog.CONTROL]), "+.1f")]

    audit = Audit.read(root / f"reports/published-{dataset}/audit")
    rows = audit.worst_case.query("epsilon == 2/255")
    direct = [beside_the_control(rows, "accuracy", group) for group in (BAYESIAN[1], ["ensemble"])]
    assert [cells for _, cells in table(claims[0], "(Bayesian models|ensemble)")] == direct
    rows = audit.alarm.query("score == 'entropy' and epsilon == 8/255").set_index("condition")
    caught = [beside_the_control(rows.loc[attack], "detection") for attack in ("transfer", "direct", "adaptive")]
    caught.append(beside_the_control(rows.loc["adaptive"], "detection", ["ensemble"]))
    assert [cells for _, cells in table(alarm, "((?:transferred|made) .+?)")] == caught

    rows = results.rows.query("epsilon == 0.1 and condition not in ['cw', 'deepfool']")
    six = rows.pivot_table("accuracy", "repeat", "model")
    gap = with_interval(student(six[list(BAYESIAN[1])].mean(axis=1) - six[catalog.SOURCE]), "+.1f")
    assert f"{gap} on {results.title}" in claims[0]

    higher = re.findall(
        r"[\d.]{4}(?= and \d| (?:percentage )?points)", " ".join((root / "README.md").read_text("utf-8").split())
    )
    gains = (found.value[first, "baseline CNN", "attacks"] for first in ("Bayesian models", "control CNN"))
    assert higher[column:4:2] == [f"{gain:.1f}" for gain in gains]


def test_the_readmes_finding_is_the_published_one(root):
    audits = [Audit.read(root / f"reports/published-{name}/audit") for name in ("gtsrb", "planesnet")]
    readme = (root / "README.md").read_text("utf-8")
    bayesian = BAYESIAN[1]
    kept = [audit.accuracy(kind, "worst-case", 8 / 255).value for audit in audits for kind in bayesian]
    left = {kind: audits[0].accuracy(kind, "worst-case", 8 / 255).value for kind in audits[0].models}
    alarms = pd.concat(audit.alarm for audit in audits).query("condition == 'adaptive' and model in @bayesian")
    caught = alarms.groupby(["dataset", "model", "score"]).detection.mean()
    ratios = Benchmark.read(root / "reports/published-speed/benchmark").rows.set_index("task").ratio.round()
    for phrase in (
        f"keeps more than {max(kept):.1f} %",
        f"{ratios['audit-standard']:.0f} times faster than AutoAttack",
        f"at most {caught.max():.1f} %",
        f"keeps {left['cnn-adv']:.1f} % and the Bayesian one {left['bnn-flipout-adv']:.1f} %",
    ):
        assert phrase in " ".join(readme.split())


def test_the_documented_comparison_is_the_published_one(root):
    rows = pd.read_csv(root / "reports/published-gtsrb/strength.csv")
    assert len(rows) == 12
    for row in rows.itertuples():
        budget = f"L∞ {row.epsilon * 255:.0f}/255" if row.norm == "linf" else f"L2 {row.epsilon:g}"
        cells = (f"{cell:.1f}" for cell in (row.clean, row.ours, row.autoattack, row.triage, row.every_draw))
        assert f"| `{row.model}` | {budget} | {' | '.join(cells)} |" in (root / "docs/audit-methods.md").read_text(
            "utf-8"
        )
    deterministic = rows[~rows.model.isin(["bnn-flipout", "cnn+resize-pad"])]
    assert (deterministic.ours <= deterministic[["autoattack", "triage", "every_draw"]].min(axis=1)).all()


def test_the_documented_speed_is_the_published_one_and_cost_no_strength(root):
    folder, page = root / "reports/published-speed", (root / "docs/speed.md").read_text("utf-8")
    rows = Benchmark.read(folder / "benchmark").rows.set_index("task")
    assert list(rows.index) == list(TASKS)
    for task, row in rows.iterrows():
        assert f"| `{task}` | {row.peer} | {row.ratio:.2f} |" in page
    attacks = rows.drop(["bnn-predict", "fbnn-train", "fbnn-train-bfloat16"])
    assert (attacks.ours_quality <= attacks.peer_quality * (1 + 0.002 * (attacks.measure == "median_l2"))).all()
    for row in pd.read_csv(folder / "scale.csv").itertuples():
        seconds = "" if row.case == "data" else f" {row.seconds}"
        assert f"| {row.case} | {row.size:,} |{seconds} | {row.peak_mib:,} |" in page
    hours = (
        pd.read_csv(folder / "full.csv", index_col="model").loc[list(catalog.PAPER_MODELS)].filter(like="hours").sum()
    )
    assert " | ".join(f"{value:.0f}" for value in [*hours, hours.sum()]) in page


def test_the_documented_defenses_are_the_published_ones(root):
    results, page = (
        Defenses.read(root / "reports/published-gtsrb/defenses"),
        (root / "docs/defenses.md").read_text("utf-8"),
    )
    lines = re.findall(r"(?m)^\| `([a-z+-]+)` \| ([\d.| ]+) \|$", page)
    assert results.trusted
    assert len(lines) == 12
    for name, cells in lines:
        attacked = (results.under(name, who, steps / 255) for steps in (2, 8) for who in ("grey-box", "white-box"))
        assert cells == " | ".join(f"{found.value:.1f}" for found in (results.accuracy(name, "clean-test"), *attacked))


def test_the_documented_detectors_are_the_published_ones(root):
    results = Detectors.read(root / "reports/published-gtsrb/detectors")
    lines = re.findall(
        r"(?m)^\| `([a-z-]+)`(?: of `(.+)`)? \| ([\d| ]+) \|$", (root / "docs/detectors.md").read_text("utf-8")
    )
    assert len(lines) == 7
    for name, model, cells in lines:
        (subject,) = (found for found in results.subjects if found.detector == name and model in ("", found.model))
        caught = [results.at(subject, case).detection for case in ("fgsm", "jsma", "zero", "confident")]
        perfect = results.at(subject, "perfect")
        assert cells == " | ".join(f"{values.mean():.0f}" for values in (*caught, perfect.evasion, perfect.extra_l2))


def test_the_documented_segmenters_are_the_published_ones(root):
    results = Segmentation.read(root / "reports/published-camvid/segmentation")
    for kind in catalog.SEGMENTERS:
        cells = [results.direct(kind, "clean-test").miou.mean()]
        for epsilon in (2 / 255, 8 / 255):
            cells.append(min(results.direct(kind, attack, epsilon).miou.mean() for attack in catalog.ARNAB_ATTACKS))
            cells.append(results.direct(kind, "worst-case", epsilon).miou.mean())
        assert cells[-1] < 1  # the page's headline
        line = f"| `{kind}` | {' | '.join(f'{cell:.1f}' for cell in cells)} |"
        assert line in (root / "docs/segmentation.md").read_text("utf-8")


def test_the_documented_times_of_commands_are_the_published_ones(root):
    rows = pd.read_csv(root / "reports/published-speed/commands.csv")
    for row in rows[rows.case.str.contains("audit of")].itertuples():
        line = f"| {row.case} | {row.images} | {row.seconds} | {row.cpu_seconds} | {row.peak_mib:,} |"
        assert line in (root / "docs/speed.md").read_text("utf-8")


def test_the_documented_forms_are_the_published_ones(root):
    rows = pd.read_csv(root / "reports/published-frameworks/forms.csv")
    assert rows.trusted.all()
    for row in rows.itertuples():
        line = f"| {row.form} | {row.clean:.1f} | {row.worst_case:.1f} | {row.seconds:.1f} |"
        assert line in (root / "docs/speed.md").read_text("utf-8")


@pytest.mark.parametrize("title", ["PlanesNet", "GTSRB"])
def test_the_documented_posteriors_are_the_published_ones(root, title):
    results = Posteriors.read(root / f"reports/published-{title.lower()}/posteriors")
    page = (root / "docs/results.md").read_text("utf-8").partition("## Is any posterior robust?")[2]
    section = page.partition(f"### {title}")[2].partition("###")[0]
    lines = {kind: cells.split(" | ") for kind, cells in re.findall(r"(?m)^\| `(.+?)` \| (.+?)[ |]+$", section)}
    assert set(results.counted) < set(lines)
    assert (results.repeats, results.attacked, results.unconverged) == (3, 500, ["sghmc"])
    for kind, cells in lines.items():
        cases = ("clean-test", None), ("worst-case", 2 / 255), ("worst-case", 8 / 255)
        expected = [f"{results.accuracy(kind, *case).value:.1f}" for case in cases]
        if kind in results.posteriors:
            gains = (over(kind, "worst-case", 2 / 255) for over in (results.over_point, results.over_ensemble))
            expected += [with_interval(gain, "+.1f") for gain in gains]
        assert cells == expected
    prose = " ".join(page.split())
    assert f"{max(results.best_caught(kind).value for kind in results.counted):.1f} % on {title}" in prose
    assert re.search(rf"{results.held_out_gain('hmc-head', 2 / 255).value:.1f} (points )?on {title}", prose)
    if "hmc" in lines:
        readme = " ".join((root / "README.md").read_text("utf-8").split())
        assert f"keeps {lines['hmc'][2]} % of the images where the plain network keeps {lines['mlp'][2]} %" in readme
        for over in (results.over_point, results.over_ensemble):
            assert with_interval(over("hmc", "worst-case", 8 / 255), "+.1f") in prose


def test_the_documented_threats_are_the_published_ones(root):
    audit, page = Audit.read(root / "reports/published-threats/audit"), (root / "docs/threats.md").read_text("utf-8")
    lines = re.findall(r"(?m)^\| `(\S+)` \| ([\d.| ]+) \|$", page.partition("## Patches")[0])
    assert audit.trusted
    assert len(lines) == 10
    for name, cells in lines:
        row = Requirement.parse(f"{name}=1").row
        assert cells == " | ".join(f"{audit.accuracy(model, *row).value:.1f}" for model in audit.models)


def test_the_documented_hardened_models_are_the_published_and_the_shipped_ones(root):
    folder, page = root / "reports/published-examples", (root / "docs/harden.md").read_text("utf-8")
    for row in pd.read_csv(folder / "small-cnn.csv").itertuples():
        cells = " | ".join(f"{cell:.1f}" for cell in row[4:8])
        assert f"| {row.images} | {cells} | {row.cpu_minutes:.0f} |" in page
    accurate, robust = (HardenReport.read(folder / name) for name in ("accurate", "robust"))
    bounds = CertifyReport.read(folder / "bounds")
    for phrase in (
        f"| {accurate.summary.clean.item():.2f} | {accurate.accuracy('after', 'worst-case', 8 / 255).value:.1f} in",
        f"| {robust.summary.clean.item():.1f} | {robust.summary['linf:8/255'].item():.1f} in",
        f"{bounds.bounds.certified[0.25]:.1f} at L2 radius 0.25, and {bounds.bounds.certified[0.5]:.1f} at 0.5",
    ):
        assert phrase in page
    for name, report in {"accurate": accurate, "robust": robust}.items():
        shipped = read_json(root / f"saved_models/examples/gtsrb-{name}/model.json", version=1)
        assert shipped["facts"]["history"] == report.after["training"]["history"]
