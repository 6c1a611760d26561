"""PyTorch as a reference. The torch package is optional and slow to load, so it is imported late."""
