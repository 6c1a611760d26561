"""The public functions, which wire recording, probes and the store together."""
