"""Everything that decides a study's results, read from a preset, a TOML file and the command line."""

import re
import tomllib
from collections.abc import Iterable
from dataclasses import asdict, field
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from tfp_robust import catalog
from tfp_robust.errors import InputError, explained
from tfp_robust.models.recipe import MAX_IMAGE_SIZE, Architecture, Training
from tfp_robust.options import Count, options
from tfp_robust.study.presets import Table, defaults, merge

MAX_EPSILONS = 64


def _items(value: object) -> list[str]:
    """One value, a list, or either with commas in it."""
    values = value if isinstance(value, list | tuple) else [value]
    return [item for text in values for item in re.split(r"[,\s]+", str(text).lower()) if item]


def _names(known: Iterable[str], *always: str) -> BeforeValidator:
    def in_table_order(value: object) -> list[str]:
        chosen = set(_items(value)) - {"none"}
        if unknown := chosen - {*known, "all"}:
            raise ValueError(f"{min(unknown)!r} is none of {', '.join(known)}")
        return [name for name in known if name in chosen or name in always or "all" in chosen]

    return BeforeValidator(in_table_order)


def _budgets(value: object) -> list[float]:
    budgets = set()
    for text in _items(value):
        numerator, slash, denominator = text.partition("/")
        try:
            budget = float(numerator) / (float(denominator) if slash else 1)
        except (ValueError, ZeroDivisionError):
            raise ValueError(f"{text!r} is neither a number like 0.03 nor a fraction like 8/255") from None
        if not 0 <= budget < 1 or re.fullmatch(r"0\d+", text):
            raise ValueError(f"pixels are in [0, 1], so write budgets below 1, like 0.03 or 8/255, not {text}")
        budgets.add(abs(budget))
    if not 1 <= len(budgets) <= MAX_EPSILONS:
        raise ValueError(f"give 1 to {MAX_EPSILONS} budgets")
    return sorted(budgets)


def _dataset(name: str) -> str:
    if name.lower() not in catalog.DATASETS and not re.fullmatch(r"tfds:\S+", name):
        raise ValueError(f"choose from {', '.join(catalog.DATASETS)} or tfds:NAME")
    return name if name.startswith("tfds:") else name.lower()


def _preset(name: str) -> str:
    if name.lower() not in catalog.PRESETS:
        raise ValueError(f"choose from {', '.join(catalog.PRESETS)}")
    return name.lower()


def _folder_name(name: str) -> str:
    if name and not re.fullmatch(r"[^./\\\x00-\x1f][^/\\\x00-\x1f]{0,99}", name):
        raise ValueError("it names a folder, so it has at most 100 characters, no slash and no leading dot")
    return name


Cap = Annotated[Count | None, BeforeValidator(lambda value: None if value == "all" else value)]
UserPath = Annotated[Path, AfterValidator(Path.expanduser)]


@options
class Settings:
    dataset: Annotated[str, AfterValidator(_dataset)] = "digits"
    preset: Annotated[str, AfterValidator(_preset)] = "quick"
    data: UserPath | None = None
    out: UserPath = Path()
    name: Annotated[str, AfterValidator(_folder_name)] = ""

    seed: Annotated[int, Field(strict=True, ge=0, lt=2**63)] = 0
    repeats: Annotated[Count, Field(le=100)] = 1
    models: Annotated[tuple[str, ...], _names(catalog.MODELS, catalog.SOURCE, catalog.CONTROL)] = tuple(catalog.MODELS)
    perturbations: Annotated[tuple[str, ...], _names(catalog.PERTURBATIONS)] = tuple(catalog.PERTURBATIONS)
    attacks: Annotated[tuple[str, ...], _names(catalog.ATTACKS)] = tuple(catalog.ATTACKS)
    epsilons: Annotated[tuple[float, ...], BeforeValidator(_budgets)] = (0.1, 0.15)

    image_size: Annotated[Count, Field(ge=4, le=MAX_IMAGE_SIZE)] = 32
    train_images: Cap = None
    clean_images: Cap = None  # test images that are scored clean and perturbed
    test_images: Cap = None  # test images that are attacked
    draws: Annotated[Count, Field(le=1000)] = 30
    architecture: Architecture = Architecture()
    training: Training = Training()
    perturbation: dict[str, Table] = field(default_factory=dict)  # changes to each method's own settings
    attack: dict[str, Table] = field(default_factory=dict)

    @property
    def study(self) -> str:
        return self.name or re.sub(r"[^\w.-]", "-", f"{self.dataset}-{self.preset}")

    @property
    def models_folder(self) -> Path:
        return self.out / "saved_models" / self.study

    def method(self, name: str) -> Any:
        """The perturbation or attack called `name`, as this study sets it."""
        return catalog.build(name, **(self.perturbation | self.attack).get(name, {}))

    def spelled_out(self) -> Table:
        """The settings with every default filled in, and without the places of files."""
        table = {key: value for key, value in asdict(self).items() if key not in ("data", "out", "name")}
        return table | {
            "perturbation": {name: asdict(self.method(name)) for name in self.perturbations},
            "attack": {name: asdict(self.method(name)) for name in self.attacks},
        }


def _read_config(path: Path) -> Table:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None


def resolve(config: Path | str | None = None, **chosen: Any) -> Settings:
    """The preset's settings, changed by the TOML file `config` and then by `chosen`. All of them are checked."""
    written = _read_config(Path(config)) if config else {}
    for key in ("dataset", "preset"):
        # The file's other values were chosen for its own data set and preset, and would outrank the new defaults.
        if key in written and key in chosen and str(written[key]).lower() != str(chosen[key]).lower():
            raise InputError(f"{config} is for the {key} {written[key]!r}, not {chosen[key]!r}: change one of the two")
    table = merge(written, chosen)
    with explained():
        base = Settings(**{key: table[key] for key in ("dataset", "preset") if key in table})
        settings = Settings(**merge(defaults(base.dataset, base.preset), table))
    if (
        settings.dataset == "folder"
        and settings.data
        and settings.out.resolve().is_relative_to(settings.data.resolve())
    ):
        raise InputError(f"--out lies in {settings.data}, where the report's figures would be read as a class: move it")
    for kind, known in (("perturbation", catalog.PERTURBATIONS), ("attack", catalog.ATTACKS)):
        for name in getattr(settings, kind):
            if name not in known:
                raise InputError(f"unknown setting '{kind}.{name}'")
            settings.method(name)
    return settings
