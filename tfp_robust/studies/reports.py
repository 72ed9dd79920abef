"""Rebuild any study's report from its stored results."""

from pathlib import Path
from pkgutil import iter_modules, resolve_name

from tfp_robust import studies
from tfp_robust.errors import InputError
from tfp_robust.files import locked
from tfp_robust.report.results import Report
from tfp_robust.report.stored import read_manifest
from tfp_robust.report.writing import write_files


def report_of(study: str) -> type[Report]:
    """The report of the study in the folder of that name: `PaperReport` in `paper/report.py`, and so on."""
    if study not in (module.name for module in iter_modules(studies.__path__) if module.ispkg):
        raise LookupError(f"there is no study {study!r}")
    return resolve_name(f"{studies.__name__}.{study}.report:{study.title()}Report")


def rebuild(folder: Path | str) -> Report:
    """Write the report in `folder` again, from its manifest and records alone."""
    with locked(Path(folder).resolve()):
        manifest = read_manifest(Path(folder))
        try:
            results = report_of(manifest["pipeline"]).read(Path(folder).resolve(), manifest)
            write_files(results)
        except InputError:
            raise
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"the manifest or a record in {folder} is damaged: {error!r}") from None
    return results
