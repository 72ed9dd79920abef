"""Tables, figures and documents, from stored results alone. Nothing here loads TensorFlow."""

from tfp_robust.report.results import Results
from tfp_robust.report.summary import summary
from tfp_robust.report.writing import publish, rebuild

__all__ = ["Results", "publish", "rebuild", "summary"]
