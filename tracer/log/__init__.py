"""Scopes, processors and sinks on structlog."""
