"""One short recipe per command. Each runs as `python -m pipelines.NAME` and as `tfp-robust NAME`."""
