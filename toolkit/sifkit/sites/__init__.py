"""Site recipes: the only place that knows a cluster."""
