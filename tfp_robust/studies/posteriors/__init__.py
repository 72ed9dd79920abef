"""Is any posterior robust? Each is set against the point estimate and an ensemble of its own network."""
