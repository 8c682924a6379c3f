"""Metrics that the nodes already maintain, which are cheap to read."""
