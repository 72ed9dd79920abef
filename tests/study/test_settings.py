import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfp_robust import catalog
from tfp_robust.core.units import budget
from tfp_robust.errors import InputError
from tfp_robust.report.document import to_toml
from tfp_robust.runner.settings import resolve


def test_options_override_the_file_which_overrides_the_preset(tmp_path):
    path = tmp_path / "settings.toml"
    path.write_text(
        'dataset = "GTSRB"\npreset = "cpu"\nseed = 1\n[training]\nepochs = 2\n[attack.pgd]\nsteps = 7', "utf-8-sig"
    )
    settings = resolve(path, seed=2, models=["BNN-VI,bnn-lrt"], epsilons=["0.1", "8/255,0.10"])
    assert (settings.study, settings.seed, settings.training.epochs, settings.method("pgd").steps) == (
        "gtsrb-cpu",
        2,
        2,
        7,
    )
    assert settings.training.augmentation == resolve(dataset="gtsrb").training.augmentation
    assert settings.models == ("cnn", "cnn-control", "bnn-lrt", "bnn-vi")
    assert settings.epsilons == (8 / 255, 0.1)


@pytest.mark.parametrize("dataset", [*catalog.DATASETS, "tfds:cifar10"])
@pytest.mark.parametrize("preset", catalog.PRESETS)
def test_the_settings_that_a_report_stores_read_back_the_same(tmp_path, dataset, preset):
    settings = resolve(dataset=dataset, preset=preset, epsilons=["8/255", "1e-5"]).spelled_out()
    (tmp_path / "settings.toml").write_text(to_toml(settings))
    assert resolve(tmp_path / "settings.toml").spelled_out() == settings


def test_a_file_for_another_preset_is_refused(tmp_path):
    (tmp_path / "settings.toml").write_text('preset = "quick"')
    with pytest.raises(InputError, match="is for the preset 'quick'"):
        resolve(tmp_path / "settings.toml", preset="cpu")


@given(st.floats(0, 0.999) | st.integers(0, 254).map(lambda n: n / 255))
def test_a_budget_reads_back_from_its_label(epsilon):
    assert resolve(epsilons=budget(epsilon)).epsilons == (epsilon,)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epocs = 3", "unknown setting 'epocs'"),
        ("training.augmentation.flip = true", "unknown setting 'training.augmentation.flip'"),
        ("attack.pgd.stepz = 3", "unknown setting 'attack.pgd.stepz'"),
        ("attack.pixel.steps = 3", "unknown setting 'attack.pixel'"),
        ("attack.spsa.queries = 3", "'attack.spsa.queries' = 3"),
        ("perturbation.erase.min_area = 0.9", "'perturbation.erase': min_area"),
        ("training.epochs = 0", "'training.epochs' = 0"),
        ("training.learning_rate = nan", "'training.learning_rate'"),
        ("training = 3", "'training' = 3"),
        ("repeats = true", "'repeats'"),
        ("epsilons = [8]", "8/255"),
        ("epsilons = '0,03'", "like 0.03"),
        ("epsilons = '1/0'", "fraction"),
        ("models = ['vgg']", "'vgg' is none of"),
        ("name = '../up'", "no slash"),
        ("image_size = 100000", "'image_size'"),
        ("dataset = 'folder'\ndata = '.'", "--out lies in"),
        ("seed = ", "not valid TOML"),
    ],
)
def test_a_bad_setting_is_named_in_one_line(tmp_path, text, message):
    (tmp_path / "settings.toml").write_text(text)
    with pytest.raises(InputError) as raised:
        resolve(tmp_path / "settings.toml")
    assert message in str(raised.value)
    assert "\n" not in str(raised.value)
