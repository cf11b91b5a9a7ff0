"""Planning and running studies."""
