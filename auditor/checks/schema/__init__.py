"""Checks that need only the schema and the ring, and read no rows."""
