"""Rebuild any study's report from its stored results."""

from pathlib import Path

from tfp_robust.errors import InputError
from tfp_robust.files import locked
from tfp_robust.report.results import Report
from tfp_robust.report.stored import read_manifest
from tfp_robust.report.writing import write_files
from tfp_robust.studies.audit.report import AuditReport
from tfp_robust.studies.benchmark.report import BenchmarkReport
from tfp_robust.studies.defenses.report import DefensesReport
from tfp_robust.studies.detectors.report import DetectorsReport
from tfp_robust.studies.paper.report import PaperReport
from tfp_robust.studies.segmentation.report import SegmentationReport

REPORTS: dict[str, type[Report]] = {
    "paper": PaperReport,
    "audit": AuditReport,
    "defenses": DefensesReport,
    "detectors": DetectorsReport,
    "segmentation": SegmentationReport,
    "benchmark": BenchmarkReport,
}


def rebuild(folder: Path | str) -> Report:
    """Write the report in `folder` again, from its manifest and records alone."""
    with locked(Path(folder).resolve()):
        manifest = read_manifest(Path(folder))
        try:
            results = REPORTS[manifest["pipeline"]].read(Path(folder).resolve(), manifest)
            write_files(results)
        except InputError:
            raise
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"the manifest or a record in {folder} is damaged: {error!r}") from None
    return results
