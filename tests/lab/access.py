"""Connection options for the lab's own clients. They can be pickled, for a child process."""

import ssl
from dataclasses import dataclass

from cassandra import ConsistencyLevel, policies
from cassandra.auth import PlainTextAuthProvider
from cassandra.cluster import EXEC_PROFILE_DEFAULT, Cluster, ExecutionProfile

from tests.lab.addresses import CQL_PORT


def create_ssl_context(ca_file):
    """Returns a client context that accepts every kind of certificate that the lab issues."""
    context = ssl.create_default_context(cafile=ca_file)
    context.check_hostname = False
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


@dataclass(frozen=True)
class ConnectionOptions:
    hosts: list
    login: tuple | None  # user name, password
    tls: tuple | None  # authority, client certificate, client key

    def build_ssl_context(self):
        if not self.tls:
            return None
        context = create_ssl_context(self.tls[0])
        context.load_cert_chain(*self.tls[1:])
        return context

    def connect(self):
        profile = ExecutionProfile(
            load_balancing_policy=policies.TokenAwarePolicy(policies.RoundRobinPolicy()),
            retry_policy=policies.FallthroughRetryPolicy(),
            consistency_level=ConsistencyLevel.ALL,
            request_timeout=60,
        )
        cluster = Cluster(
            self.hosts,
            CQL_PORT,
            protocol_version=4,  # every version supports it
            compression=False,
            auth_provider=self.login and PlainTextAuthProvider(*self.login),
            ssl_context=self.build_ssl_context(),
            execution_profiles={EXEC_PROFILE_DEFAULT: profile},
            reconnection_policy=policies.ConstantReconnectionPolicy(0.5, max_attempts=None),
            connect_timeout=20,
            control_connection_timeout=20,
            max_schema_agreement_wait=60,
            schema_event_refresh_window=-1,  # the reply to our own DDL already refreshes the metadata
        )
        return cluster.connect(wait_for_all_pools=True)
