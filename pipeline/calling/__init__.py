"""Calling what was built: the arguments, the way to the device and back, and what runs the code."""
