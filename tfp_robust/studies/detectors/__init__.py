"""The study of Carlini and Wagner (2017): detectors under three attackers."""
