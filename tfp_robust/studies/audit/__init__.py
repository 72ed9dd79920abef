"""Attack a model itself, check the attacks, and measure its alarm."""
