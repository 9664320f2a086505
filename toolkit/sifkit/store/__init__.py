"""Push images to S3 stores and SSH hosts, and pull them. Only changed parts are transferred."""
