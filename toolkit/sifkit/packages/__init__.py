"""Fetch conda packages and wheels, and install their files under a prefix."""
