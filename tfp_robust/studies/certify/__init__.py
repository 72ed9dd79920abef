"""Certify a model by randomized smoothing, and attack the same smoothed classifier."""
