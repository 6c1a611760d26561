"""Watching TVM: passes, generated code, calls and routine logs.

The probes are installed once, and do nothing while no run is open.
"""
