"""Writing ONNX graphs. Nothing here knows of Keras."""
