"""Whether a run is slower or faster than another, where, and why."""
