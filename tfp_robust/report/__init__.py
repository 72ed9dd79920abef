"""Tables, figures and documents, from stored results alone. Nothing here loads TensorFlow."""

from tfp_robust.report.audit.results import Audit
from tfp_robust.report.benchmark.results import Benchmark
from tfp_robust.report.defenses.results import Defenses
from tfp_robust.report.detectors.results import Detectors
from tfp_robust.report.paper.results import Results
from tfp_robust.report.paper.summary import summary
from tfp_robust.report.segmentation.results import Segmentation
from tfp_robust.report.writing import publish, rebuild

__all__ = ["Audit", "Benchmark", "Defenses", "Detectors", "Results", "Segmentation", "publish", "rebuild", "summary"]
