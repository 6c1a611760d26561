"""The life of a run: launching, output capture and ending."""
