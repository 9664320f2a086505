"""File formats. Nothing here knows about packages or sites."""
