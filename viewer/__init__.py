"""The place of the web viewer in the package. It offers nothing yet."""
