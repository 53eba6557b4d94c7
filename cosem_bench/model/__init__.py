"""The PyTorch reference, and loading its weights."""
