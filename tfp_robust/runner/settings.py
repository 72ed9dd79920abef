"""Everything that decides a study's results, read from a preset, a TOML file and the command line."""

import re
import tomllib
from collections.abc import Sequence
from dataclasses import asdict, field, fields, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field

from tfp_robust import catalog
from tfp_robust.core.options import Count, Option, Seed, any_of, budgets, names, one_of, options
from tfp_robust.core.plan import EPSILONS, L2_EPSILONS, MAX_IMAGES, Draws, Epsilons, L2Epsilons, Plan, Steps
from tfp_robust.core.recipe import MAX_IMAGE_SIZE, MAX_MEMBERS, AdversarialTraining, Architecture, Training
from tfp_robust.data import Dataset, load
from tfp_robust.errors import InputError, explained
from tfp_robust.runner.presets import Table, defaults, merge
from tfp_robust.runner.progress import Progress


def _dataset(name: str) -> str:
    if name.lower() not in catalog.DATASETS and not re.fullmatch(r"tfds:\S+", name):
        raise ValueError(f"choose from {', '.join(catalog.DATASETS)} or tfds:NAME")
    return name if name.startswith("tfds:") else name.lower()


def _folder_name(name: str) -> str:
    if name and not re.fullmatch(r"[^./\\\x00-\x1f][^/\\\x00-\x1f]{0,99}", name):
        raise ValueError("it names a folder, so it has at most 100 characters, no slash and no leading dot")
    return name


def _one_path(value: object) -> object:
    if isinstance(value, list | tuple):
        raise ValueError("give one path, not a list")
    return value


MAX_WORKERS = 256
PLACES = ("data", "out", "name", "workers", "scheduler")
"""Settings that say where a study runs, and not what it gives."""

Cap = Annotated[Count | None, BeforeValidator(lambda value: None if value == "all" else value)]
Workers = Annotated[Count, Field(le=MAX_WORKERS)]
Address = Annotated[str, Field(min_length=1)]
UserPath = Annotated[Path, BeforeValidator(_one_path), AfterValidator(Path.expanduser)]

MODELS_OPTION = any_of(catalog.PLAIN_MODELS, "; add -adv to one for adversarial training. The two CNNs always run")


@options
class Settings:
    """The paper's study, and the base of every other. docs/running.md explains each field."""

    dataset: Annotated[str, AfterValidator(_dataset), Option("NAME", f"{', '.join(catalog.DATASETS)} or tfds:NAME")] = (
        "digits"
    )
    data: Annotated[UserPath | None, Option("PATH", "the data set's folder or archive")] = None
    preset: Annotated[
        str, one_of(catalog.PRESETS), Option("NAME", "quick (minutes), cpu (the published runs) or full (for a GPU)")
    ] = "quick"
    out: Annotated[UserPath, Option("DIR", "holds saved_models/ and reports/")] = Path()
    name: Annotated[str, AfterValidator(_folder_name), Option("NAME", "of the study's folder, or DATASET-PRESET")] = ""
    workers: Annotated[Workers | None, Option("N", "run the jobs on this many local Dask workers")] = None
    scheduler: Annotated[Address | None, Option("ADDRESS", "or on a Dask cluster whose workers share --out")] = None

    seed: Annotated[Seed, Option("N", "of all that is random")] = 0
    repeats: Annotated[Count, Field(le=100), Option("N", "times to train and attack everything")] = 1
    models: Annotated[
        tuple[str, ...],
        names(catalog.MODELS, catalog.SOURCE, catalog.CONTROL, every=catalog.PAPER_MODELS),
        MODELS_OPTION,
    ] = tuple(catalog.PAPER_MODELS)
    perturbations: Annotated[
        tuple[str, ...], names(catalog.PERTURBATIONS), any_of(catalog.PERTURBATIONS, ", or none")
    ] = tuple(catalog.PERTURBATIONS)
    attacks: Annotated[
        tuple[str, ...], names(catalog.ATTACKS, every=catalog.PAPER_ATTACKS), any_of(catalog.ATTACKS, ", or none")
    ] = tuple(catalog.PAPER_ATTACKS)
    epsilons: Annotated[tuple[float, ...], budgets(), Option("E", "budgets such as 8/255 or 0.03")] = (0.1, 0.15)

    image_size: Annotated[Count, Field(ge=4, le=MAX_IMAGE_SIZE)] = 32
    train_images: Cap = None
    clean_images: Cap = None  # test images that are scored clean and perturbed
    test_images: Annotated[Cap, Option("N", "test images to attack, or all")] = None
    draws: Annotated[Draws, Option("N", "behind a random model's prediction")] = 30
    architecture: Architecture = Architecture()
    training: Training = Training()
    adversarial: AdversarialTraining = AdversarialTraining()
    members: Annotated[Count, Field(ge=2, le=MAX_MEMBERS)] = 3  # of an ensemble
    perturbation: dict[str, Table] = field(default_factory=dict)  # changes to each method's own settings
    attack: dict[str, Table] = field(default_factory=dict)

    pipeline: ClassVar[str] = "paper"
    unused: ClassVar[tuple[str, ...]] = ()
    """Inherited settings that this pipeline refuses."""

    @classmethod
    def defaults(cls, dataset: str, preset: str) -> Table:
        """What this study's `preset` sets for `dataset`, over the fields' own defaults."""
        return defaults(dataset, preset)

    @property
    def study(self) -> str:
        return self.name or re.sub(r"[^\w.-]", "-", f"{self.dataset}-{self.preset}")

    @property
    def models_folder(self) -> Path:
        return self.out / "saved_models" / self.study

    @property
    def report_folder(self) -> Path:
        return self.out / "reports" / self.study / self.pipeline

    @property
    def kinds(self) -> Sequence[str]:
        """The models that are trained."""
        return self.models

    @property
    def methods(self) -> dict[str, Sequence[str]]:
        """The methods that run, by the table that holds their settings."""
        return {"perturbation": self.perturbations, "attack": self.attacks}

    def load_data(self, progress: Progress) -> Dataset:
        with progress.job(f"Reading {self.dataset}") as update:
            return load(self.dataset, self.data, size=self.image_size, progress=update)

    def method(self, name: str) -> Any:
        """The method called `name`, as this study sets it."""
        changes = {name: own for table in catalog.TABLES for name, own in getattr(self, table, {}).items()}
        return catalog.build(name, **changes.get(name, {}))

    def spelled_out(self) -> Table:
        """The settings with every default filled in, without the `PLACES` and what no chosen model uses."""
        chosen = [catalog.NETWORKS[kind] for kind in self.kinds]
        used = {"adversarial": any(m.adversarial for m in chosen), "members": any(m.ensemble for m in chosen)}
        methods = {k: {name: asdict(self.method(name)) for name in chosen} for k, chosen in self.methods.items()}
        table = asdict(self) | methods
        return {k: v for k, v in table.items() if k not in (*PLACES, *self.unused) and used.get(k, True)}


def _read_config(path: Path) -> Table:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None


def given(config: Path | str | None, chosen: Table) -> Table:
    """All that the user sets, unchecked: the TOML file `config`, overridden by `chosen`."""
    written = _read_config(Path(config).expanduser()) if config else {}
    for key in ("dataset", "preset"):
        # The file's other values were chosen for its own data set and preset, and would outrank the new defaults.
        if key in written and key in chosen and str(written[key]).lower() != str(chosen[key]).lower():
            raise InputError(f"{config} is for the {key} {written[key]!r}, not {chosen[key]!r}: change one of the two")
    return merge(written, chosen)


S = TypeVar("S", bound=Settings)


def resolve(config: Path | str | None = None, cls: type[S] = Settings, /, **chosen: Any) -> S:  # type: ignore[assignment]
    """The preset's settings, changed by the TOML file `config` and then by `chosen`. All of them are checked."""
    table = given(config, chosen)
    if misplaced := [key for key in cls.unused if key in table]:
        command = "--model" if hasattr(cls, "model") else f"the {cls.pipeline} command"
        raise InputError(f"the setting '{misplaced[0]}' does not go with {command}")
    with explained():
        base = cls(**{key: table[key] for key in ("dataset", "preset") if key in table})
        settings = cls(**merge(cls.defaults(base.dataset, base.preset), table))
    if (
        settings.dataset == "folder"
        and settings.data
        and settings.out.resolve().is_relative_to(settings.data.resolve())
    ):
        raise InputError(f"--out lies in {settings.data}, where the report's figures would be read as a class: move it")
    if settings.workers and settings.scheduler:
        raise InputError("--workers starts a cluster and --scheduler uses yours: give one of the two")
    for kind, known in catalog.TABLES.items():
        for name in getattr(settings, kind, {}):
            if name not in known:
                raise InputError(f"unknown setting '{kind}.{name}'")
            settings.method(name)
    return settings


@options
class DirectSettings(Settings):
    """Those of a study that runs the audit's attacks."""

    epsilons: Epsilons = EPSILONS
    l2_epsilons: Annotated[L2Epsilons, Option("E", "budgets in L2, or none")] = L2_EPSILONS
    steps: Annotated[Steps, Option("N", "of each APGD run")] = Plan.steps
    queries: Count = Plan.queries
    gradient_draws: Draws = Plan.gradient_draws
    fbnn_draws: Draws = Plan.gradient_draws  # the same for an F-BNN, where each draw costs a whole pass

    def plan(self, repeat: Any, kind: str = catalog.SOURCE) -> Plan:
        if len(repeat.attacked.labels) > MAX_IMAGES:
            raise InputError(f"an audit attacks at most {MAX_IMAGES:,} images: lower --test-images")
        plan = Plan(**{field.name: getattr(self, field.name) for field in fields(Plan)})
        draws = self.gradient_draws if catalog.MODELS[kind].convolutions == "point" else self.fbnn_draws
        return replace(plan, gradient_draws=draws, seed=repeat.seed("audit"))
