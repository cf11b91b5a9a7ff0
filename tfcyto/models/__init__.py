"""Networks, their pretrained weights, and saved models."""
