"""The one way to call a network with given weights, on TensorFlow or JAX."""
