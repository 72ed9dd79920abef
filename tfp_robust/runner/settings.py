"""Everything that decides a study's results, read from a preset, a TOML file and the command line."""

import re
import tomllib
from collections.abc import Sequence
from dataclasses import asdict, field, fields, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field

from tfp_robust import catalog
from tfp_robust.core.options import Count, Seed, budgets, names, one_of, options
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


MAX_WORKERS = 256
PLACES = ("data", "out", "name", "workers", "scheduler")
"""Settings that say where a study runs, and not what it gives."""

Cap = Annotated[Count | None, BeforeValidator(lambda value: None if value == "all" else value)]
UserPath = Annotated[Path, AfterValidator(Path.expanduser)]


@options
class Settings:
    dataset: Annotated[str, AfterValidator(_dataset)] = "digits"
    preset: Annotated[str, one_of(catalog.PRESETS)] = "quick"
    data: UserPath | None = None
    out: UserPath = Path()
    name: Annotated[str, AfterValidator(_folder_name)] = ""
    workers: Annotated[Count, Field(le=MAX_WORKERS)] | None = None  # Dask workers to start on this machine
    scheduler: Annotated[str, Field(min_length=1)] | None = None  # or the address of a running Dask cluster

    seed: Seed = 0
    repeats: Annotated[Count, Field(le=100)] = 1
    models: Annotated[
        tuple[str, ...], names(catalog.MODELS, catalog.SOURCE, catalog.CONTROL, every=catalog.PAPER_MODELS)
    ] = tuple(catalog.PAPER_MODELS)
    perturbations: Annotated[tuple[str, ...], names(catalog.PERTURBATIONS)] = tuple(catalog.PERTURBATIONS)
    attacks: Annotated[tuple[str, ...], names(catalog.ATTACKS, every=catalog.PAPER_ATTACKS)] = tuple(
        catalog.PAPER_ATTACKS
    )
    epsilons: Annotated[tuple[float, ...], budgets()] = (0.1, 0.15)

    image_size: Annotated[Count, Field(ge=4, le=MAX_IMAGE_SIZE)] = 32
    train_images: Cap = None
    clean_images: Cap = None  # test images that are scored clean and perturbed
    test_images: Cap = None  # test images that are attacked
    draws: Annotated[Count, Field(le=1000)] = 30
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
    def defaults(cls, dataset: str, preset: str, given: Table) -> Table:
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


S = TypeVar("S", bound=Settings)


def resolve(config: Path | str | None = None, cls: type[S] = Settings, /, **chosen: Any) -> S:  # type: ignore[assignment]
    """The preset's settings, changed by the TOML file `config` and then by `chosen`. All of them are checked."""
    written = _read_config(Path(config)) if config else {}
    for key in ("dataset", "preset"):
        # The file's other values were chosen for its own data set and preset, and would outrank the new defaults.
        if key in written and key in chosen and str(written[key]).lower() != str(chosen[key]).lower():
            raise InputError(f"{config} is for the {key} {written[key]!r}, not {chosen[key]!r}: change one of the two")
    table = merge(written, chosen)
    if misplaced := [key for key in cls.unused if key in table]:
        raise InputError(f"the setting '{misplaced[0]}' does not go with the {cls.pipeline} command")
    with explained():
        base = cls(**{key: table[key] for key in ("dataset", "preset") if key in table})
        settings = cls(**merge(cls.defaults(base.dataset, base.preset, table), table))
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
    l2_epsilons: L2Epsilons = L2_EPSILONS
    steps: Steps = Plan.steps
    queries: Count = Plan.queries
    gradient_draws: Draws = Plan.gradient_draws
    fbnn_draws: Draws = Plan.gradient_draws  # the same for an F-BNN, where each draw costs a whole pass

    def plan(self, repeat: Any, kind: str = catalog.SOURCE) -> Plan:
        if len(repeat.attacked.labels) > MAX_IMAGES:
            raise InputError(f"an audit attacks at most {MAX_IMAGES:,} images: lower --test-images")
        plan = Plan(**{field.name: getattr(self, field.name) for field in fields(Plan)})
        draws = self.gradient_draws if catalog.MODELS[kind].convolutions == "point" else self.fbnn_draws
        return replace(plan, gradient_draws=draws, seed=repeat.seed("audit"))
