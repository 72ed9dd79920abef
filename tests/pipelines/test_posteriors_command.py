import shutil

import pandas as pd
import pytest

from pipelines import posteriors
from tfp_robust.errors import InputError
from tfp_robust.studies.reports import rebuild

TINY = {
    "name": "tiny",
    "models": "hmc",
    "image_size": 8,
    "test_images": 16,
    "clean_images": 40,
    "epsilons": 0.15,
    "steps": 5,
    "perturbations": "gaussian",
    "mlp": {"images": 200, "hidden": 8, "epochs": 50},
    "hmc": {"chains": 2, "warm_up": 20, "iterations": 8, "steps": 10, "samples": 4},
}


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    out = tmp_path_factory.mktemp("posteriors")
    return out, posteriors.run(out=out, **TINY)


def test_a_posterior_brings_its_references_and_no_attack_beats_the_worst_case(compared):
    rows = compared[1].rows
    assert list(compared[1].models) == ["mlp", "mlp-ensemble", "hmc"]
    for _, own in rows.groupby("model"):
        (worst,) = own.accuracy[own.condition == "worst-case"]
        assert worst <= own.accuracy[own.condition.isin(["fgsm", "pgd", "guarded"])].min()
        assert worst < own.accuracy[own.condition == "clean"].item()
    assert rows.model[rows.condition == "held-out"].tolist() == ["hmc"]


def test_short_chains_are_marked_in_the_tables_and_answer_nothing(compared, compile_report):
    folder = compared[1].folder
    assert not pd.read_csv(folder / "results.csv").query("model == 'hmc'").trusted.any()
    assert "MLP HMC†" in (folder / "README.md").read_text("utf-8")
    assert " ".join(compile_report(folder).split()).count("These results cannot say") == 3


def test_a_lost_record_is_redone_alike_from_the_written_settings(compared, tmp_path):
    out = shutil.copytree(compared[0], tmp_path / "out")
    next(out.glob("reports/tiny/posteriors/records/hmc-*.json")).unlink()
    again = posteriors.run(out / "reports/tiny/posteriors/settings.toml", out=out, name="tiny")
    pd.testing.assert_frame_equal(again.rows, compared[1].rows)
    assert str(rebuild(again.folder)) == str(compared[1])


def test_samples_that_would_not_fit_are_refused_before_any_training(tmp_path):
    with pytest.raises(InputError, match="past 1 GiB"):
        posteriors.run(out=tmp_path, image_size=8, mlp={"hidden": 512}, hmc={"chains": 16, "samples": 200})
    assert not list(tmp_path.rglob("model.json"))


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        ({"models": "ensemble"}, "at least one posterior"),
        ({"models": "laplace-adv"}, "is none of"),
        ({"attack_draws": []}, "attack_draws"),
        ({"l2_epsilons": 1}, "does not go with the posteriors command"),
    ],
)
def test_mistakes_are_refused_before_any_work(chosen, message, tmp_path):
    with pytest.raises(InputError, match=message):
        posteriors.run(out=tmp_path, **chosen)
    assert not list(tmp_path.iterdir())
