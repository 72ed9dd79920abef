import os
import shutil
import subprocess
import sys
import textwrap
from functools import cache
from importlib import import_module
from pathlib import Path

import pytest
from hypothesis import settings

from tfp_robust.core import registry
from tfp_robust.quiet import import_tensorflow_quietly

import_tensorflow_quietly()

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

if os.environ.get("REQUIRE_EXTRAS"):  # as under .ci/run, where a test must fail if its extra does not import
    pytest.importorskip = lambda name, *arguments, **options: import_module(name)

ROOT = Path(__file__).parent.parent

TINY_STUDY = """
name = "tiny"
models = ["bnn-flipout"]
image_size = 8
train_images = 480
test_images = 12
draws = 3
architecture = {width = 0.0625, hidden = 32}
training = {epochs = 4}

[attack]
pgd = {steps = 3}
bim = {steps = 3}
mim = {steps = 3}
cw = {rounds = 2, steps = 10}
deepfool = {steps = 5, candidates = 2}
spsa = {steps = 2, queries = 8}
square = {queries = 10}
"""


SLOW_FIXTURES = {"trained", "study", "compile_report", "start"}
"""A test that needs a trained model, a study, LaTeX or another process is left out of `make quick`."""

SLOW_FILES = (
    *("pipelines/*", "test_docs.py", "test_documented_figures.py", "test_training.py"),
    *("test_audit.py", "test_probing.py", "test_segmentation.py"),
)
"""So are the files that run commands, trainings or whole audits throughout."""


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW_FIXTURES & set(item.fixturenames) or any(map(item.path.match, SLOW_FILES)):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["TFP_ROBUST_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def digits():
    from tfp_robust import data

    return data.load("digits", size=8)


@pytest.fixture(scope="session")
def trained(digits):
    """A small model of any kind, trained on first use, and its weights before training."""
    from tfp_robust import models

    @cache
    def train(kind):
        network = models.VGG(kind, size=8, classes=10, architecture=models.Architecture(width=1 / 16, hidden=32))
        start = {name: weight.numpy() for name, weight in network.named_weights().items()}
        history = models.train(network, digits.train, models.Training(epochs=6, learning_rate=5e-3), seed=0)
        return models.TrainedModel.calibrated(network, digits.classes, digits.validation, history=history), start

    return train


@pytest.fixture(scope="session")
def tiny_config(tmp_path_factory):
    path = tmp_path_factory.mktemp("config") / "tiny.toml"
    path.write_text(TINY_STUDY)
    return path


@pytest.fixture(scope="session")
def study(tmp_path_factory, tiny_config):
    """The output folder of a finished tiny study. Tests that change it work on a copy."""
    from pipelines import paper

    out = tmp_path_factory.mktemp("study")
    paper.run(tiny_config, out=out)
    return out


@pytest.fixture(scope="session")
def compile_report():
    """Gives a report's text, after checking that it compiles with nothing overflowing and only embedded fonts."""
    if not shutil.which("pdflatex") and not os.environ.get("CI"):
        pytest.skip("needs TeX Live and Poppler")

    def compile_report(folder):
        def run(*arguments):
            done = subprocess.run(arguments, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
            assert done.returncode == 0, done.stdout[-2000:]
            return done.stdout

        assert "Overfull" not in run("pdflatex", "-interaction=nonstopmode", "-halt-on-error", "report.tex")
        for font in run("pdffonts", "report.pdf").splitlines()[2:]:
            assert "Type 3" not in font
            assert font.split()[-5] == "yes"
        return run("pdftotext", "report.pdf", "-")

    return compile_report


@pytest.fixture(scope="session")
def start():
    """Start Python with these arguments in a new process, as a user would from the checkout."""

    def start(*arguments):
        # TensorFlow's log level is left out, as in a fresh shell. Its thread counts stay, since results depend on them.
        environment = {
            key: value for key, value in os.environ.items() if not key.startswith("TF_") or key.endswith("_THREADS")
        }
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([sys.executable, *map(str, arguments)], cwd=ROOT, env=environment, text=True, **pipes)

    return start


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a user's module into a fresh working folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield lambda source, name="mine": (tmp_path / f"{name}.py").write_text(textwrap.dedent(source))
    registry.refresh(everything=True)
