"""Training a detector of nuclei on marked points."""
