"""What `PYTHONPATH` gains while blame runs a program."""
