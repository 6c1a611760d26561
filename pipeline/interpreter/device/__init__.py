"""Runs GPU code. The threads of some blocks run each statement side by side, as the lanes of NumPy arrays.

That order is only one of many. So races are not found by their effect, but from a log of accesses and barriers.
"""
