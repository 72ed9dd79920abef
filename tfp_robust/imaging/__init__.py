"""Image operations with gradients, for models and defenses alike."""
