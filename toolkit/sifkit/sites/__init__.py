"""Site recipes: all that sifkit knows about a cluster is in its recipe."""

from sifkit.sites.load import cluster_names, load_site, site_names
from sifkit.sites.site import Site

__all__ = ["Site", "cluster_names", "load_site", "site_names"]
