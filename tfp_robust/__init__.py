"""Measure how robust Bayesian neural networks are. Importing this package does not load TensorFlow."""

__version__ = "0.1.0"
