import errno
import json
import shutil
import time

import numpy as np
import pandas as pd
import pytest

from pipelines import paper
from tfp_robust import catalog, models
from tfp_robust.core.precision import has_bfloat16
from tfp_robust.data import to_unit
from tfp_robust.files import atomic
from tfp_robust.report.plot import Plot

REPORT, MODELS = "reports/tiny/paper", "saved_models/tiny"
SHORT = {"models": "cnn", "attacks": "fgsm", "perturbations": "none"}


@pytest.fixture
def copy(study, tmp_path):
    return shutil.copytree(study, tmp_path / "copy")


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


def test_every_model_meets_every_condition_within_its_budget(study):
    rows = pd.read_csv(study / REPORT / "results.csv")
    assert list(rows)[:9] == [
        "dataset",
        "model",
        "repeat",
        "condition",
        "source",
        "epsilon",
        "n",
        "accuracy",
        "linf_max",
    ]
    assert rows.groupby("model").size().to_dict() == dict.fromkeys(["cnn", "cnn-control", "bnn-flipout"], 1 + 6 + 2 * 8)
    attacked = rows[rows.condition.isin(catalog.ATTACKS)]
    assert (attacked.linf_max <= attacked.epsilon + 1e-6).all()
    assert (set(attacked.source), set(attacked.n)) == ({"cnn"}, {12})
    assert rows.drop(attacked.index)[["source", "epsilon"]].isna().all().all()
    assert set(rows.dropna(subset="success_rate").condition) == {"cw", "deepfool"}


def test_the_cnns_rows_follow_from_its_saved_files(study, digits):
    predictor = models.load(next((study / MODELS).glob("cnn-r0-*"))).predictor()
    rows = pd.read_csv(study / REPORT / "results.csv").query("model == 'cnn'")
    right = predictor.predict(to_unit(digits.test.images))["label"] == digits.test.labels
    assert rows.accuracy.iloc[0] == pytest.approx(100 * right.mean())
    truth = dict(zip(digits.test.ids, digits.test.labels, strict=True))
    for row in rows.dropna(subset="epsilon").itertuples():
        made = np.load(next((study / MODELS / "adversarial").glob(f"{row.condition}-{row.epsilon}-r0-*")))
        right = predictor.predict(made["images"])["label"] == [truth[name] for name in made["ids"]]
        assert row.accuracy == pytest.approx(100 * right.mean())


def test_after_kill_9_two_runs_at_once_give_the_uninterrupted_results(study, tiny_config, tmp_path, start):
    command = ["-m", "pipelines.paper", "--config", tiny_config, "--out", tmp_path]
    with start(*command) as first:
        while not list(tmp_path.glob(f"{MODELS}/checkpoints/bnn-flipout*.npz")):
            assert first.poll() is None, first.stderr.read()
            time.sleep(0.005)
        first.kill()
    for process in [start(*command), start(*command)]:
        output, errors = process.communicate()
        assert process.returncode == 0, errors
        assert str(tmp_path / REPORT / "README.md") in output
        assert "deepfool 0.15" in output
        progress = ("Repeat", "Training", "Scoring", "Attacking", "Recording", "Waiting")
        assert [line for line in errors.splitlines() if not line.startswith(progress)] == []
    assert (tmp_path / REPORT / "results.csv").read_text() == (study / REPORT / "results.csv").read_text()


def test_changed_settings_keep_the_earlier_report_and_reuse_only_what_holds(study, copy, tiny_config):
    rows = paper.run(tiny_config, out=copy, **SHORT, epsilons="8/255").rows
    assert rows.epsilon.dropna().unique().tolist() == [8 / 255]
    assert rows.linf_max.max() == pytest.approx(8 / 255, abs=1e-6)
    assert contents(next(copy.glob("reports/tiny/earlier/paper-*"))).items() >= contents(study / REPORT).items()
    assert not (copy / REPORT / "tables/attacks-0.10.tex").exists()
    assert contents(copy / MODELS).items() >= contents(study / MODELS).items()
    assert len(list((copy / MODELS).glob("*/model.json"))) == 3


def test_a_study_continues_from_its_records_alone(copy, tiny_config):
    first = paper.run(tiny_config, out=copy, **SHORT).rows
    shutil.rmtree(copy / "saved_models")
    shutil.rmtree(copy / "reports/tiny/earlier")
    both = paper.run(tiny_config, out=copy, **SHORT, repeats=2).rows
    pd.testing.assert_frame_equal(both[both.repeat == 0], first)
    assert sorted(path.parent.name[:-17] for path in (copy / MODELS).glob("*/model.json")) == [
        "cnn-control-r1",
        "cnn-r1",
    ]
    assert not (copy / "reports/tiny/earlier").exists()
    repeats = json.loads((copy / REPORT / "manifest.json").read_text())["repeats"]
    assert len({seed for repeat in repeats for seed in repeat["seeds"].values()}) == 4


def test_a_full_disk_gets_one_line_and_leaves_the_report(study, copy, tiny_config, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Plot, "save", full)
    with pytest.raises(SystemExit, match=r"^error: .*paper: No space left on device$"):
        paper.main(["--config", str(tiny_config), "--out", str(copy)])
    with pytest.raises(OSError, match=r"results\.csv"), atomic(copy / REPORT / "results.csv") as scratch:
        scratch.write_text("half")
        full()
    assert contents(copy) == contents(study)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--dataset", "gtsrb", "--data", "nowhere"], "nowhere does not exist"),
        (["--config", "none.toml"], "none.toml: No such file"),
        (["--dataset", "planesnet"], "kaggle.com"),
        (["--data", "."], "--dataset"),
        (["--attacks", "pgd,ead"], "'ead'"),
    ],
)
def test_bad_input_stops_before_anything_is_written(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match=f"^error: .*{message}"):
        paper.main(arguments)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("command", ["paper", "audit", "benchmark", "export", "report"])
def test_help_loads_nothing_heavy(start, command):
    output, imports = start("-X", "importtime", "-m", "pipelines", command, "--help").communicate()
    assert output.startswith(f"usage: tfp-robust {command}")
    assert not {"tensorflow", "pandas", "matplotlib"} & set(imports.split())


@pytest.mark.skipif(not has_bfloat16(), reason="needs a CPU with bfloat16 instructions")
def test_training_in_bfloat16_gives_other_models_that_learn_as_well(study, tiny_config, tmp_path):
    out, options = (
        shutil.copytree(study, tmp_path / "out"),
        {"attacks": "none", "perturbations": "none", "models": "none"},
    )
    plain, reduced = (paper.run(tiny_config, out=out, bfloat16=on, **options) for on in (False, True))
    first, second = (np.load(folder / "weights.npz") for folder in out.glob("saved_models/tiny/cnn-r0-*"))
    assert first["dense0/kernel"].dtype == np.float32
    assert not np.array_equal(first["dense0/kernel"], second["dense0/kernel"])
    assert reduced.rows.accuracy.mean() > plain.rows.accuracy.mean() - 15
