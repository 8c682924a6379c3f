"""Checks that materialized views and denormalized tables match their source."""
