"""Describe and check finished images: inspect, diff, verify, reproduce and cite."""
