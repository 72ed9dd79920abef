"""Scoring a segmenter: a predictor with a label for every pixel."""
