"""What every other folder uses: errors, files, processes, progress and the cache folder."""
