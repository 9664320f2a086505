"""Batch scripts for Slurm, LSF and OAR, and images dressed as ordinary environments."""
