"""Names the partition, view or index that is about to hurt a Cassandra cluster."""
