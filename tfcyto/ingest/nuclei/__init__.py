"""Finding nuclei with a trained detector. Nothing here imports Keras."""
