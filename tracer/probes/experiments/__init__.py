"""Making the changes of an experiment. Unlike the other probes, these change what the program does."""
