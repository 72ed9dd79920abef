"""The study of Pang et al. (2021): attacks made on one CNN, and scored on every model."""
