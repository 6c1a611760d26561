"""TVM imports PyTorch wherever it is installed, which doubles the time of a small program. This hides it."""

raise ModuleNotFoundError("No module named 'torch'", name="torch")
