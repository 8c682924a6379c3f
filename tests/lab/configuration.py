"""Writes a node's configuration files and builds its command line."""

import yaml

from tests.lab import jvm, tools
from tests.lab.certificates import STORE_PASSWORD

_PROPERTIES = {
    "cassandra-foreground": "yes",
    "java.net.preferIPv4Stack": "true",
    # Nodes start together, and none waits for gossip: the cluster waits until they see each other.
    "cassandra.allow_unsafe_join": "true",
    "cassandra.consistent.rangemovement": "false",
    "cassandra.ring_delay_ms": 1000,
    "cassandra.skip_wait_for_gossip_to_settle": 0,
    "cassandra.superuser_setup_delay_ms": 0,
    "cassandra.auth_bcrypt_gensalt_log2_rounds": 4,
    # No flush after each change to the schema or the ring; LabNode flushes them before it is killed.
    "cassandra.test.flush_local_schema_changes": "false",
    "cassandra.unsafesystem": "true",
}

_LOGBACK = """<configuration>
  <appender name="FILE" class="ch.qos.logback.core.FileAppender">
    <file>{file}</file>
    <encoder><pattern>%-5level [%thread] %date{{ISO8601}} %F:%L - %msg%n</pattern></encoder>
  </appender>
  {appender}
  <root level="INFO"><appender-ref ref="FILE"/>{reference}</root>
</configuration>
"""
_LOG_TABLE = {
    "appender": """<appender name="CQLLOG" class="org.apache.cassandra.utils.logging.VirtualTableAppender">
    <filter class="ch.qos.logback.classic.filter.ThresholdFilter"><level>WARN</level></filter>
  </appender>""",
    "reference": '<appender-ref ref="CQLLOG"/>',
}


def prepare_node(cluster, node):
    """Returns the command that starts the node. Addresses can change, so it runs before every start."""
    directory = node.directory
    (directory / "tmp").mkdir(parents=True, exist_ok=True)
    (directory / "cassandra.yaml").write_text(yaml.safe_dump(_build_settings(cluster, node)))
    (directory / "rackdc.properties").write_text(f"dc={node.datacenter}\nrack={node.rack}\n")
    log_table = _LOG_TABLE if cluster.log_table else dict.fromkeys(_LOG_TABLE, "")
    (directory / "logback.xml").write_text(_LOGBACK.format(file=node.log_file, **log_table))
    properties = _PROPERTIES | {
        "cassandra.config": (directory / "cassandra.yaml").as_uri(),
        "cassandra-rackdc.properties": (directory / "rackdc.properties").as_uri(),
        "cassandra.storagedir": directory,
        "cassandra.logdir": directory,
        "cassandra.triggers_dir": directory / "tmp",
        "cassandra.jmx.local.port": node.jmx_port,
        "logback.configurationFile": directory / "logback.xml",
        "java.io.tmpdir": directory / "tmp",
    }
    return jvm.build_java_command(
        node.release,
        *_build_heap_options(cluster),
        "-XX:+UseParallelGC",  # the cheapest collector when there are few cores
        "-XX:+ExitOnOutOfMemoryError",
        # The optimizing compiler costs a short-lived node more than it saves.
        *([] if cluster.optimized else ["-XX:TieredStopAtLevel=1"]),
        f"-javaagent:{tools.ensure_jolokia(node.release)}={_format_jolokia_options(cluster, node)}",
        *(f"-D{name}={value}" for name, value in properties.items()),
        "org.apache.cassandra.service.CassandraDaemon",
    )


def _build_heap_options(cluster):
    """A heap over 1.5 GiB is committed on demand, except in a benchmark, where resizing would add noise.

    The auditor infers the heap from `memtable_heap_space` and `repair_session_space`. Cassandra derives
    both from `Runtime.maxMemory()`, which is -Xmx less one survivor space, whatever is committed.
    """
    heap_mib = int(cluster.heap[:-1]) * {"M": 1, "G": 1024}[cluster.heap[-1]]
    if cluster.optimized or heap_mib <= 1536:
        return [f"-Xms{cluster.heap}", f"-Xmx{cluster.heap}"]
    # Without -Xmn, the young generation grows to a third of -Xmx, and all of it becomes resident.
    return ["-Xms1536M", "-Xmn384M", f"-Xmx{cluster.heap}"]


def _get_keystore_path(cluster, node):
    return cluster.directory / f"{node.address if cluster.certificate == 'names' else 'node'}.p12"


def _format_jolokia_options(cluster, node):
    options = {"host": node.address, "port": cluster.jolokia_port, "discoveryEnabled": "false"}
    if cluster.jolokia == "secure":
        options |= {
            "protocol": "https",
            "keystore": _get_keystore_path(cluster, node),
            "keystorePassword": STORE_PASSWORD,
            "user": cluster.jolokia_username,
            "password": cluster.jolokia_password,
        }
    return ",".join(f"{name}={value}" for name, value in (options | cluster.jolokia_options).items())


def _build_settings(cluster, node):
    version = tools.get_release_series(node.release)
    seeds = [{"seeds": ",".join(cluster.hosts)}]
    settings = {
        "cluster_name": "lab",
        "partitioner": f"org.apache.cassandra.dht.{cluster.partitioner}",
        "num_tokens": len(node.tokens) or cluster.num_tokens,
        "endpoint_snitch": "GossipingPropertyFileSnitch",
        "listen_address": node.address,
        "rpc_address": node.address,
        "start_native_transport": True,
        "seed_provider": [
            {"class_name": "org.apache.cassandra.locator.SimpleSeedProvider", "parameters": seeds}
        ],
        "commitlog_sync": "periodic",
        "auto_bootstrap": False,
        "auto_snapshot": False,
        # The loader's batches are large and span partitions.
        "unlogged_batch_across_partitions_warn_threshold": 1_000_000,
    }
    if node.tokens:
        settings["initial_token"] = ",".join(map(str, node.tokens))
    if version in ("3.11", "4.0"):
        settings |= {
            "commitlog_sync_period_in_ms": 10_000,
            "enable_materialized_views": True,
            "enable_sasi_indexes": True,
            "batch_size_warn_threshold_in_kb": 100_000,
            "batch_size_fail_threshold_in_kb": 100_000,
            "write_request_timeout_in_ms": 10_000,
        }
    else:
        settings |= {
            "commitlog_sync_period": "10s",
            "materialized_views_enabled": True,
            "sasi_indexes_enabled": True,
            "batch_size_warn_threshold": "100000KiB",
            "batch_size_fail_threshold": "100000KiB",
            "write_request_timeout": "10s",
        }
    if node.release == "3.11.4":  # which has no such switch
        del settings["enable_sasi_indexes"]
    if version in ("5.0", "6.0"):
        settings["dynamic_data_masking_enabled"] = True
    if cluster.sstable_format == "bti":
        settings |= {"sstable": {"selected_format": "bti"}, "storage_compatibility_mode": "NONE"}
    if cluster.auth:
        settings |= {"authenticator": "PasswordAuthenticator", "authorizer": "CassandraAuthorizer"}
    if cluster.tls:
        settings["client_encryption_options"] = {
            "enabled": True,
            "optional": False,
            "require_client_auth": cluster.tls == "mutual",
            "store_type": "PKCS12",
            "keystore": str(_get_keystore_path(cluster, node)),
            "keystore_password": STORE_PASSWORD,
            "truststore": str(cluster.directory / "trust.p12"),
            "truststore_password": STORE_PASSWORD,
        }
    return settings | cluster.settings
