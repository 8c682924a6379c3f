"""Compaction backlog: partitions in many SSTables, expired data and index tombstones."""
