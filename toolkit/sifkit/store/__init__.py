"""Publish images to S3 stores and SSH hosts and fetch them back, moving only what changed."""
