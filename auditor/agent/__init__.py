"""The HTTP service that reads SSTables beside a node."""
