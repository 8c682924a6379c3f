"""Renderings of a report. None of them touches Cassandra."""
