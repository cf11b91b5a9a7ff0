"""The study file: its schema, how it is read, and the arms that it describes."""
