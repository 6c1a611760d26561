"""The database and the spools that feed it. The only place with SQL."""
