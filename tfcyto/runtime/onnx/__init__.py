"""Networks as ONNX graphs, which run on a CPU without Keras, and much faster."""
