"""What a report needs to go into a paper: tables that fit, labels that differ, sources, and figures in grey."""

import re
import shutil
import subprocess
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfp_robust import catalog
from tfp_robust.report import latex_table, marks, references
from tfp_robust.report.outline import assemble
from tfp_robust.report.table import Table
from tfp_robust.studies.audit.results import Audit
from tfp_robust.studies.paper import figures
from tfp_robust.studies.paper.results import Results

MEASURED = r"""
\documentclass[twocolumn]{article}
\usepackage{booktabs,graphicx}
\renewcommand\resizebox[3]{\sbox0{#3}\typeout{TABLE \the\wd0 \space\the\linewidth\space\csname f@size\endcsname}#3}
\begin{document}
"""


@pytest.fixture
def audit(root):
    return Audit.read(root / "reports/published-gtsrb/audit")


def table(columns, cell="12.3"):
    cells = [(f"Group {n // 3}", f"c{n}", {"a": cell}) for n in range(columns)]
    return Table.of("name", "Caption", "Model", {"a": ["CNN", "Baseline"]}, cells)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_all_published_tables_go_into_one_two_column_paper_at_8_points(root, tmp_path):
    tables = "".join(rf"{path.read_text('utf-8')}\clearpage " for path in root.glob("reports/published-*/*/tables/*"))
    (tmp_path / "paper.tex").write_text(rf"{MEASURED}{tables}\end{{document}}", "utf-8")
    run = subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, capture_output=True, check=True)
    found = re.findall(r"TABLE ([\d.]+)pt ([\d.]+)pt (\d+)", run.stdout.decode())
    labels = re.findall(r"\\label\{(.+)\}", tables)
    assert len(found) == len(labels) == len(set(labels)) > 50
    assert all(float(width) <= float(room) and points == "8" for width, room, points in found)
    assert {room for _, room, _ in found} == {"229.5", "469.0"}


def test_a_narrow_table_takes_one_column_and_a_wide_one_the_page():
    assert r"\begin{table}" in latex_table.floats(table(3), "p")
    assert r"\begin{table*}" in latex_table.floats(table(14), "p")


def test_columns_close_up_only_as_far_as_they_must():
    margins = [float(re.search(r"tabcolsep\}\{([\d.]+)", latex_table.floats(table(n), "p"))[1]) for n in range(3, 11)]
    assert latex_table.TIGHT_GAP < 2 * min(margins) < 2 * max(margins) == latex_table.GAP


@given(st.integers(1, 70), st.sampled_from(["1.0", "12.3 [10.1, 14.5]", "98.14 ± 0.19"]))
def test_a_table_in_parts_has_each_column_once_and_a_label_for_each_part(columns, cell):
    text = latex_table.floats(table(columns, cell), "p")
    assert re.findall(r"\bc(\d+)\b", text) == list(map(str, range(columns)))
    assert len(set(re.findall(r"\\label\{.+\}", text))) == text.count(r"\begin{table")


@given(st.integers(1, 150), st.integers(1, 60), st.sampled_from([2, 9]))
def test_a_tall_table_has_each_row_once_in_parts_that_fit_a_page(rows, grouped, columns):
    body = [[f"group {row // grouped}", f"r{row}", *["12.3 [10.1, 14.5]"] * columns] for row in range(rows)]
    text = latex_table.floats(Table("t", "Caption", [["", "", *["c"] * columns]], body), "p")
    assert re.findall(r"\br(\d+)\b", text) == list(map(str, range(rows)))
    for part in text.split(r"\end{table"):
        lines = sum(1 + (r"}\\{" in row) for row in part.splitlines() if row.endswith(r"\\"))  # a cell may have two
        assert (lines - 1) * latex_table.LINE <= latex_table.HEIGHT


def test_labels_follow_the_settings_and_the_model_but_not_the_repeats(audit):
    def prefix(records=audit.records, **changed):
        manifest = audit.manifest | {"settings": audit.settings | changed}
        return assemble(replace(audit, manifest=manifest, records=records), "Title", {}).prefix

    assert prefix() == prefix([record for record in audit.records if record["repeat"] == 0], repeats=1)
    assert prefix() != prefix(seed=7)
    assert prefix() != prefix([record | {"audited": {"Fingerprint": "other"}} for record in audit.records])
    assert re.fullmatch("[a-z0-9-]+", prefix(dataset=r"}\input{x}%"))


def test_a_report_cites_what_it_used_and_nothing_else(root, audit):
    def cited(results):
        return set(re.findall(r"@\w+\{([a-z]+)", references.bibliography(results)))

    paper = cited(Results.read(root / "reports/published-planesnet/paper"))
    assert {"pang", "rhammell", "wen", "moosavi", "simonyan"} <= paper
    assert not paper & {"stallkamp", "croce", "gal", "cohen"}
    assert {"stallkamp", "croce", "gal", "madry", "pintor"} <= cited(audit)
    assert "moosavi" not in cited(audit)


def test_every_published_attack_and_posterior_has_a_source():
    keywords = set(re.split(r"[,{}\s]+", " ".join(re.findall("keywords = (.+)", references.BIBLIOGRAPHY.read_text()))))
    assert {*catalog.ATTACKS, *catalog.PIXEL_ATTACKS, *catalog.POSTERIORS, *catalog.CREDITS} <= keywords


def test_many_models_share_few_lines_that_differ_without_colour(audit):
    lines = marks.series(audit)
    assert [len(line.models) for line in lines] == [1, 1, 6, 1, 1, 2]
    assert len({line.style["marker"] for line in lines}) == len({line.style["linestyle"] for line in lines}) == 6


def test_a_distrusted_model_is_never_hidden_in_a_mean(audit):
    failed = {"checks": [{"check": "noise", "status": "fail", "images": 9, "evidence": ""}]}
    records = [record | failed if record["model"] == "bnn-vi" else record for record in audit.records]
    lines = {line.style["label"]: line.models for line in marks.series(replace(audit, records=records))}
    assert lines["BNN VI†"] == ["bnn-vi"]
    assert len(lines["5 Bayesian models"]) == 5


def test_a_slower_machine_in_one_repeat_leaves_the_training_times_as_they_are(root):
    def drawn(slowdown):
        results = Results.read(root / "reports/published-gtsrb/paper")
        results.epochs.loc[results.epochs["repeat"] == 2, "cpu_seconds"] *= slowdown
        return [x for line in figures.training_time(results).figure.axes[0].lines for x in line.get_xdata()]

    assert drawn(3) == pytest.approx(drawn(1))
