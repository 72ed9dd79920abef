"""The report on detectors."""
