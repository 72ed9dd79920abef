"""Put a report into its folder without harming the one that is there."""

import json
import shutil
from pathlib import Path
from typing import Any

import matplotlib.style

from tfp_robust.errors import InputError
from tfp_robust.files import atomic, digest, locked, scratch_for, write_json
from tfp_robust.report import document, figures
from tfp_robust.report.results import Results
from tfp_robust.report.table import Table


def _render(results: Results, folder: Path) -> None:
    (folder / "tables").mkdir(parents=True)
    (folder / "figures").mkdir()
    with matplotlib.style.context(["default", figures.STYLE]):
        sections = document.outline(results)
        texts = {
            "README.md": document.to_markdown(results, sections),
            "report.tex": document.to_latex(results, sections),
            "settings.toml": document.to_toml(results.settings),
            "results.csv": results.rows.to_csv(index=False, float_format="%.8g", lineterminator="\n"),
            "training.csv": results.epochs.to_csv(index=False, float_format="%.8g", lineterminator="\n"),
        }
        for part in (part for parts in sections.values() for part in parts):
            if isinstance(part, Table):
                texts[f"tables/{part.name}.tex"] = part.to_latex()
            elif isinstance(part, figures.Plot):
                part.save(folder / "figures")
    for name, text in texts.items():
        (folder / name).write_text(text, encoding="utf-8")


def _write(results: Results) -> set[Path]:
    """Render aside and then move in, so that a failure leaves the last report as it was. Returns the files."""
    with scratch_for(results.folder) as scratch:
        _render(results, scratch)
        names = {path.relative_to(scratch) for path in scratch.rglob("*") if path.is_file()}
        for name in names:
            (results.folder / name).parent.mkdir(exist_ok=True)
            (scratch / name).replace(results.folder / name)
    return names


def rebuild(folder: Path | str) -> Results:
    """Write the report in `folder` again, from its manifest and records alone."""
    with locked(Path(folder).resolve()):
        results = Results.read(Path(folder).resolve())
        try:
            _write(results)
        except InputError:
            raise
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"the manifest or a record in {folder} is damaged: {error!r}") from None
    return results


def publish(folder: Path, manifest: dict[str, Any]) -> Results:
    """Write the report of a finished study. One that it does not extend is first copied to `earlier/` beside it."""
    results = Results(folder, json.loads(json.dumps(manifest)))
    repeats = [
        {"seeds": {model["model"]: model["seed"] for model in record["models"]}, **record["environment"]}
        for record in results.records
    ]
    with locked(folder):
        outdated = []
        if (folder / "manifest.json").exists():
            previous = Results.read(folder).manifest["records"]
            if not set(previous) <= set(manifest["records"]):
                copy = folder.parent / "earlier" / f"{folder.name}-{digest(previous)}"
                if not copy.exists():
                    with atomic(copy) as scratch:
                        shutil.copytree(folder, scratch)
                outdated = [
                    path.relative_to(copy) for part in ("tables", "figures") for path in copy.glob(f"{part}/*.*")
                ]
        for name in set(outdated) - _write(results):
            (folder / name).unlink(missing_ok=True)
        write_json(folder / "manifest.json", manifest | {"repeats": repeats})
    return results
