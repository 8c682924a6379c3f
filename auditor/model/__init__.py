"""The cluster as plain data: tokens, ring and schema."""
