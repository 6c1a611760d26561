"""The web viewer: a server that only reads, and the page that it serves."""
