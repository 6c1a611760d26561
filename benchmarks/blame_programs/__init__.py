"""The parts of the programs that benchmarks/blame.py tries."""
