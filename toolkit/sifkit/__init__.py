"""Turn a Python environment file into one reproducible SIF image per HPC site."""
