"""The Python calls that `tfp_robust` exports."""
