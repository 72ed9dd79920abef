import shutil

import pandas as pd
import pytest

from pipelines import detectors

SMALL = {
    "name": "tiny",
    "image_size": 8,
    "train_images": 480,
    "architecture": {"width": 0.0625, "hidden": 32},
    "training": {"epochs": 4, "learning_rate": 2e-3},
    "fit_images": 90,
    "test_images": 12,
    "epsilons": 0.1,
    "detectors": "pca-reduce,pca-tail,mmd,softmax-entropy",
    "attack": {"cw": {"rounds": 2, "steps": 20, "initial_constant": 1.0}},
    "detector": {"pca-reduce": {"epochs": 3}, "mmd": {"size": 5, "permutations": 19}},
}


@pytest.fixture(scope="module")
def compared(study, tmp_path_factory):
    out = shutil.copytree(study, tmp_path_factory.mktemp("compared") / "out")
    return out, detectors.run(out=out, **SMALL)


def test_the_study_stops_where_zero_knowledge_wins_but_never_for_uncertainty(compared):
    rows = pd.read_csv(compared[1].folder / "results.csv").query("condition == 'cw'")
    stopped = []
    for name, own in rows.groupby("detector"):
        stops = own.evasion.iloc[0] >= 50 and name != "softmax-entropy"
        assert own.knowledge.tolist() == ["zero", "zero", "perfect", "limited"][: 2 if stops else 4]
        assert stops or own.evasion.iloc[2] >= own.evasion.iloc[:2].max()
        stopped += [name] if stops else []
    assert {"mmd"} <= set(stopped) <= {"mmd", "pca-tail"}
    assert rows.query("detector == 'pca-reduce'").auroc.isna().all()
    assert set(rows.query("knowledge == 'limited'").source) == {"cnn-substitute"}


def test_a_lost_record_is_redone_alike_from_the_written_settings(compared, tmp_path, compile_report):
    out = shutil.copytree(compared[0], tmp_path / "out")
    next(out.glob("reports/tiny/detectors/records/pca-tail-*.json")).unlink()
    again = detectors.run(out / "reports/tiny/detectors/settings.toml", out=out, name="tiny")
    pd.testing.assert_frame_equal(again.rows, compared[1].rows)
    assert "no better-informed attack" in " ".join(compile_report(again.folder).split())
