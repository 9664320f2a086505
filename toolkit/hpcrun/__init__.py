"""Run a command in a SIF image with the storage and settings of the site."""
