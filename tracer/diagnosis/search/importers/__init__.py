"""Judging an importer, node by node, against the model's own framework."""
