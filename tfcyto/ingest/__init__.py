"""Slides and scans to images and a manifest."""
