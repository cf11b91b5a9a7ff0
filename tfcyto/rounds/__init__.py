"""Choosing which images raters get: rounds that find a rare class, and reviews of doubtful labels."""
