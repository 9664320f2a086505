"""Fetch conda packages and wheels, and lay out their files for a prefix."""
