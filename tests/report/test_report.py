import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from scipy import stats

from pipelines import report as command
from tfp_robust.report.latex_table import floats
from tfp_robust.report.table import Bold
from tfp_robust.report.text import markdown
from tfp_robust.studies.audit.findings import findings
from tfp_robust.studies.audit.results import Audit
from tfp_robust.studies.paper import differences, tables
from tfp_robust.studies.paper.results import Results
from tfp_robust.studies.reports import rebuild

REPORTS = Path(__file__).parents[2] / "reports"
PUBLISHED = sorted(path.parent.relative_to(REPORTS).as_posix() for path in REPORTS.glob("published-*/*/manifest.json"))


@pytest.fixture
def repeated(study, tmp_path):
    """The tiny study with three repeats of known accuracy, and awkward names."""
    folder = shutil.copytree(study / "reports/tiny/paper", tmp_path / "paper")
    manifest = json.loads((folder / "manifest.json").read_text())
    first, manifest["records"] = folder / manifest["records"][0], []
    for repeat in range(3):
        record = json.loads(first.read_text()) | {"repeat": repeat}
        for row in record["rows"]:
            accuracy = 10 + 2 * repeat if row["model"] == "cnn" else 80 + 10 * repeat
            row.update(repeat=repeat, accuracy=accuracy, balanced_accuracy=accuracy / 2)
        manifest["records"].append(f"records/{repeat}.json")
        (folder / manifest["records"][-1]).write_text(json.dumps(record))
    shutil.copy(first.with_suffix(".png"), folder / "records/0.png")
    manifest["settings"]["dataset"] = r"tfds:a_b&c%d#\input{x}"
    manifest["data"]["classes"] = [r"$\bad{$", "a very long class name", "猫", "50%", "x_y"] * 2
    manifest["data"]["test_images_by_class"][0] = 100
    (folder / "manifest.json").write_text(json.dumps(manifest))
    return folder


@pytest.mark.slow
def test_cells_are_mean_and_sample_deviation_with_every_best_in_bold(repeated):
    table = tables.accuracy(Results.read(repeated), 0.1)
    assert [row[3] for row in table.body] == ["12.00 ± 2.00", "90.00 ± 10.00", "90.00 ± 10.00"]
    assert [isinstance(row[3], Bold) for row in table.body] == [False, True, True]
    assert "12 test images" in table.caption
    assert table.header[3][:4] == ["Largest L∞", "", "0.000", "0.100"]
    assert r"\multicolumn{5}{c}{White-box attacks}" in floats(table, "study")
    assert tables.accuracy(Results.read(repeated), None, balanced=True).body[0][2] == "6.00 ± 1.00"


@pytest.mark.slow
def test_differences_are_paired_within_repeats(repeated):
    found = differences.differences(Results.read(repeated)).query("epsilon == 0.1").set_index(["first", "second"])
    expected = stats.ttest_1samp([70, 78, 86], 0).confidence_interval()
    estimates = found[["value", "low", "high"]].apply(tuple, axis=1).to_dict()
    assert estimates == {
        ("control CNN", "baseline CNN"): pytest.approx((78, *expected)),
        ("BNN Flipout", "control CNN"): (0, 0, 0),
    }


@pytest.mark.slow
@pytest.mark.filterwarnings("error::UserWarning")
def test_a_report_with_repeats_and_awkward_names_compiles(repeated, compile_report):
    rebuild(repeated)
    text = compile_report(repeated)
    assert "&c%d#" in text
    assert "Balanced accuracy" in text


@given(st.text(r"ab\`*_[]<>|~$#&;!()", min_size=1))
def test_text_stays_text_in_markdown(text):
    tokens = MarkdownIt().enable("strikethrough").parseInline(markdown(text))[0].children
    assert [(token.type, token.content) for token in tokens] == [("text", text)]


@pytest.fixture(scope="module")
def rebuilt(root, start, tmp_path_factory):
    """The published reports, made again from their records by a process that cannot import TensorFlow."""
    out = tmp_path_factory.mktemp("rebuilt")
    for source in (root / "reports" / name for name in PUBLISHED):
        shutil.copytree(source / "records", out / source.relative_to(root) / "records")
        shutil.copy(source / "manifest.json", out / source.relative_to(root))
    script = "import sys; sys.modules['tensorflow'] = None; from pipelines.report import main; main()"
    process = start("-c", script, "--out", out)
    errors = process.communicate()[1]
    assert (process.returncode, errors) == (0, "")
    return out


@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLISHED)
def test_published_reports_follow_from_their_records_and_compile(root, rebuilt, compile_report, name):
    def texts(base):
        paths = (path for path in (base / "reports" / name).rglob("*") if "audits" not in path.parts)  # harden's own
        return {path.name: path.read_text("utf-8") for path in paths if path.suffix in (".tex", ".md", ".csv", ".toml")}

    assert {"results.csv", "report.tex"} < set(texts(rebuilt))
    assert texts(rebuilt) == texts(root)
    papers = {"published-gtsrb/paper": "(96.28)", "published-planesnet/paper": "(98.19)"}
    assert papers.get(name, "Set-up") in compile_report(rebuilt / "reports" / name)


@pytest.mark.parametrize(
    ("text", "message"),
    [("{", "damaged"), ('{"format": 9}', "upgrade"), ('{"format": 1}', "damaged"), (None, "no finished report")],
)
def test_missing_or_damaged_results_get_one_line(tmp_path, text, message):
    if text:
        (tmp_path / "manifest.json").write_text(text)
    with pytest.raises(SystemExit, match=f"^error: .*{message}"):
        command.main([str(tmp_path)])


@pytest.mark.parametrize("failed", ["ensemble", "cnn-control"])
def test_the_findings_credit_no_gain_that_rests_on_a_failed_check(root, failed):
    audit = Audit.read(root / "reports/published-gtsrb/audit")
    check = {"check": "noise", "status": "fail", "images": 50, "evidence": "planted"}
    records = [record | {"checks": [check]} if record["model"] == failed else record for record in audit.records]
    gain = re.compile(r"leaves out zero for [^.]*Ensemble")
    assert gain.search(" ".join(findings(audit)))
    assert not gain.search(" ".join(findings(replace(audit, records=records))))
