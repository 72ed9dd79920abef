"""Attack a model itself, check the attack, and measure the model's alarm. `tfp_robust.audit` is the way in."""
