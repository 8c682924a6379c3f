apiVersion: v2
name: cassandra-auditor
description: Names the partition, view or index that is about to hurt your Cassandra cluster
type: application
version: 0.1.0
appVersion: "0.1.0"
keywords: [cassandra, prometheus, monitoring]
