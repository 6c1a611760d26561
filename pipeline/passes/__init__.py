"""Tracer's own transforms. Each is an ordinary TVM pass, with a name."""
