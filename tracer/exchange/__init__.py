"""Other compilers' dumps in, and other tools' formats out."""
