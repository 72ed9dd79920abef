"""PyTorch modules and functions. Its files need the extra `torch`, and are imported only for such a model."""
