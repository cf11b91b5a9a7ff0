"""What a model's training images looked like, so that unlike ones can be marked. It needs no Keras."""
