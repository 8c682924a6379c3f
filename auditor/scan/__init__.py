"""Size-limited reads of user rows, and the scan data that checks share."""
