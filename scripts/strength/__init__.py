"""The parts of `compare_strength.py`."""
