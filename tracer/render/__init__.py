"""Runs and differences as text for people, and as JSON."""
