"""The public functions, in one module for each task. The command line calls them too."""
