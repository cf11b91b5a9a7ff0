"""Manifests, images, splits and the image cache."""
