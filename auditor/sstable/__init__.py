"""Reads partition sizes from SSTable indexes, without a server and without decoding rows."""
