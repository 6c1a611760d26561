"""One schema of settings, and the sources that fill it."""
