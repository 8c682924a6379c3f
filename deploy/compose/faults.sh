# Prints the CQL for an overgrown partition and a TTL that spans too many windows, a statement to a line.
cat <<CQL
CREATE KEYSPACE IF NOT EXISTS shop WITH replication = {'class': 'NetworkTopologyStrategy', 'replication_factor': 1};
CREATE TABLE IF NOT EXISTS shop.events (device text, n int, PRIMARY KEY (device, n));
CREATE TABLE IF NOT EXISTS shop.visits (page text, at timestamp, PRIMARY KEY (page, at)) WITH default_time_to_live = 2592000 AND compaction = {'class': 'TimeWindowCompactionStrategy', 'compaction_window_unit': 'HOURS', 'compaction_window_size': 1};
CQL
seq 200 | sed "s/.*/INSERT INTO shop.events (device, n) VALUES ('valve-&', 1);/"
seq 2000 | sed "s/.*/INSERT INTO shop.events (device, n) VALUES ('pump-7', &);/"
