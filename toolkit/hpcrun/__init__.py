"""Run a command in a SIF image, with the site's storage bound and its settings applied.

This package runs on login and compute nodes, once per rank, so it keeps to Python 3.6 and the
standard library, and imports late whatever a plain launch does not need.
"""
