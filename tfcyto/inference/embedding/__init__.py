"""`tfcyto embed`: `images` and `slides` give features from an `encoder`, and `storing` writes them to HDF5."""
