"""What the user wants, read from the file they already have."""
