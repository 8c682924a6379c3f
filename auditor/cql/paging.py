"""Paging defaults of CQL drivers."""

# A request with this fetch size scans the same tombstones as an application's request.
DEFAULT_FETCH_SIZE = 5000
