"""All GPU policy: which builds exist, which one a site gets, and whether a package can run."""
