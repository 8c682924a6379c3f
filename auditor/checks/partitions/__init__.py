"""The size, growth, cells and tombstones of single partitions."""
