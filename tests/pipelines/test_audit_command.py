import json
import shutil

import numpy as np
import pandas as pd
import pytest
import tf_keras
from PIL import Image

from pipelines import audit, paper
from tfp_robust import models
from tfp_robust.data import to_unit
from tfp_robust.runner.settings import resolve
from tfp_robust.studies.audit import settings as audits
from tfp_robust.studies.audit import tables
from tfp_robust.studies.audit.report import AuditReport
from tfp_robust.studies.reports import rebuild

SHORT = {"epsilons": "8/255,0.1", "l2_epsilons": 0.5, "steps": 3, "queries": 10, "attacks": "pgd", "gradient_draws": 3}
MORE = {"models": "bnn-flipout,ensemble,cnn-adv", "members": 2, "adversarial": {"epochs": 1, "settle": 0}}


@pytest.fixture(scope="module")
def audited(study, tiny_config, tmp_path_factory):
    out = shutil.copytree(study, tmp_path_factory.mktemp("audited") / "out")
    return out, audit.run(tiny_config, out=out, **SHORT, **MORE)


def test_a_studys_own_models_are_audited_on_the_same_images(study, audited):
    out, _ = audited
    before, after = ({path.name for path in base.glob("saved_models/tiny/*-r0-*")} for base in (study, out))
    assert sorted(name.partition("-r0-")[0] for name in after - before) == ["cnn-adv", "ensemble"]
    rows, papers = (pd.read_csv(out / f"reports/tiny/{name}/results.csv") for name in ("audit", "paper"))
    assert list(rows)[:9] == list(papers)[:9]
    ours, theirs = (
        frame.query("condition == 'pgd' and epsilon == 0.1 and model == 'cnn-control'") for frame in (rows, papers)
    )
    assert (ours.source.item(), ours.accuracy.item()) == ("cnn", theirs.accuracy.item())
    for kind in ("cnn", "cnn-control", "ensemble", "cnn-adv"):
        attacked = rows.query(f"model == '{kind}' and norm == 'linf' and epsilon > 0")
        worst = attacked[attacked.condition == "worst-case"].accuracy.tolist()
        assert worst == attacked.groupby("epsilon").accuracy.min().tolist()


def test_an_ensemble_is_the_control_and_a_new_member(audited, digits):
    control, ensemble = (
        models.load(next(audited[0].glob(f"saved_models/tiny/{kind}-r0-*"))).predictor()(to_unit(digits.test.images))
        for kind in ("cnn-control", "ensemble")
    )
    np.testing.assert_allclose(ensemble[0], control[0], atol=1e-5)
    assert not np.allclose(ensemble[1], control[0], atol=0.1)


def test_a_rerun_needs_only_the_records_and_redoes_a_lost_one_alike(audited, tiny_config, tmp_path):
    out, first = shutil.copytree(audited[0], tmp_path / "out"), audited[1]
    next(out.glob("reports/tiny/audit/records/bnn-flipout-r0-*")).unlink()
    shutil.rmtree(next(out.glob("saved_models/tiny/cnn-adv-r0-*")))
    again = audit.run(tiny_config, out=out, **SHORT, **MORE)
    pd.testing.assert_frame_equal(again.rows, first.rows)
    pd.testing.assert_frame_equal(again.alarm, first.alarm)
    assert not list(out.glob("saved_models/tiny/cnn-adv-r0-*"))
    written = resolve(out / "reports/tiny/audit/settings.toml", audits.AuditSettings)
    assert json.loads(json.dumps(written.spelled_out())) == first.settings


def test_the_papers_study_takes_the_new_models_too(audited, tiny_config, tmp_path):
    out = shutil.copytree(audited[0], tmp_path / "out")
    results = paper.run(tiny_config, out=out, attacks="none", perturbations="none", **MORE)
    assert results.rows.model.tolist() == ["cnn", "cnn-control", "bnn-flipout", "ensemble", "cnn-adv"]
    assert "| Adv. trained | CNN baseline |" in (results.folder / "README.md").read_text("utf-8")


def test_a_report_with_repeats_and_a_failure_compiles_and_marks_it(audited, tmp_path, compile_report):
    folder = shutil.copytree(audited[1].folder, tmp_path / "audit")
    manifest = json.loads((folder / "manifest.json").read_text())
    for name, record in zip(list(manifest["records"]), audited[1].records, strict=True):
        checks = [check | {"status": "pass"} for check in record["checks"]]
        (folder / name).write_text(json.dumps(record | {"checks": checks}))
        checks[4]["status"] = "fail" if record["model"] == "ensemble" else "pass"
        (folder / f"{name}2").write_text(json.dumps(record | {"repeat": 1, "checks": checks}))
        manifest["records"].append(f"{name}2")
    (folder / "manifest.json").write_text(json.dumps(manifest))
    rebuild(folder)
    assert "Ensemble† are not to be trusted" in compile_report(folder)
    result = AuditReport.read(folder)
    assert [row[1] for row in tables.headline(result).body if "†" in row[1]] == ["Ensemble†"]
    assert set(result.rows.query("not trusted")[["model", "repeat"]].itertuples(index=False)) == {("ensemble", 1)}


def test_a_users_file_on_a_users_folder(tmp_path, capsys, compile_report):
    """The model says "red" or "blue" at 40x40, from BGR in [-1, 1]. Its margin falls to zero at a budget of 0.1."""
    for name, channel in (("blue", 2), ("red", 0)):
        (tmp_path / "images" / name).mkdir(parents=True)
        for index in range(15):
            pixels = np.full((50, 50, 3), 90 + index, np.uint8) + 51 * np.eye(3, dtype=np.uint8)[channel]
            Image.fromarray(pixels).save(tmp_path / f"images/{name}/{index}.png")
    layers = [
        tf_keras.Input((40, 40, 3)),
        tf_keras.layers.GlobalAveragePooling2D(),
        tf_keras.layers.Dense(1, "sigmoid"),
    ]
    model = tf_keras.Sequential(layers)
    model.set_weights([np.array([[-9.0], [0], [9]]), np.zeros(1)])
    model.save(tmp_path / "=my_model.keras")
    command = ["--model", tmp_path / "=my_model.keras", "--dataset", "folder", "--data", tmp_path / "images"]
    command = [*map(str, command), "--out", str(tmp_path), "--input-range", "-1,1"]
    with pytest.raises(SystemExit, match=r"^error: .*with --channels bgr"):
        audit.main(command)
    assert not (tmp_path / "reports").exists()

    audit.main([*command, "--channels", "bgr", "--epsilons", "0.09,0.11", "--l2-epsilons", "none", "--steps", "2"])
    assert "pass    Gradient-free: the gradient-free attack breaks 0 of 30 images" in capsys.readouterr().out
    result = AuditReport.read(tmp_path / "reports/folder-quick/audit")
    assert result.worst_case.accuracy.tolist() == [100, 100, 0]
    assert (set(result.rows.model), set(result.rows.n)) == ({"my_model"}, {30})
    assert "Robustness audit" in compile_report(result.folder)
    written = audit.settings_of(result.folder / "settings.toml", model="any.h5")
    assert (written.input_range, written.channels) == ((-1, 1), "bgr")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--model", "none.h5"], "none.h5: No such file"),
        (["--channels", "bgr"], "needs --model"),
        (["--model", "a.h5", "--repeats", "2"], "does not go with --model"),
        (["--model", "a.h5", "--input-range", "255"], "like 0,255"),
        (["--epsilons", "0"], "above zero"),
        (["--model", "{root}/saved_models/examples/gtsrb-cnn"], "43 classes and the data has 10"),
    ],
)
def test_bad_input_stops_before_anything_is_written(root, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match=f"^error: .*{message}"):
        audit.main([argument.format(root=root) for argument in arguments])
    assert not list(tmp_path.iterdir())
