"""Which nodes of the user's model each operation of a Relax function came from. The IR itself is only read."""
