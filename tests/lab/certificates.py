"""A throwaway certificate authority, with a certificate for each node and one for clients."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, pkcs12

SERVER_NAME = "cassandra.lab.test"
STORE_PASSWORD = "lab-store"


def get_hostname(address):
    return f"node-{address.rpartition('.')[2]}.lab.test"


def write_certificates(directory, addresses, kind="addresses"):
    """Writes ca.pem, client.pem and client.key for clients, and trust.p12 and the keystores for Java.

    With "addresses", the nodes share node.p12, which holds SERVER_NAME and every address. With "names",
    each has ADDRESS.p12 with only its `get_hostname`, and all lack extensions, as in K8ssandra's recipe.
    """
    ca_key, node_key, client_key = (rsa.generate_private_key(65537, 2048) for _ in range(3))

    def issue_certificate(name, key, *extensions):
        if kind == "names":
            return _create_certificate(name, key, ca_key)
        # Python 3.13 verifies strictly: it requires key usage on the authority, and key identifiers.
        own = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key())
        return _create_certificate(name, key, ca_key, own, issuer, *extensions)

    signs_certificates = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    ca = issue_certificate("lab authority", ca_key, x509.BasicConstraints(True, None), signs_certificates)
    names = [x509.DNSName(SERVER_NAME), *(x509.IPAddress(ip_address(address)) for address in addresses)]
    shared = issue_certificate(SERVER_NAME, node_key, x509.SubjectAlternativeName(names))
    encryption = serialization.BestAvailableEncryption(STORE_PASSWORD.encode())
    files = {
        "ca.pem": ca.public_bytes(Encoding.PEM),
        "client.pem": issue_certificate("lab client", client_key).public_bytes(Encoding.PEM),
        "client.key": client_key.private_bytes(
            Encoding.PEM, PrivateFormat.PKCS8, serialization.NoEncryption()
        ),
        "trust.p12": pkcs12.serialize_java_truststore([pkcs12.PKCS12Certificate(ca, b"ca")], encryption),
    }
    own = {
        address: issue_certificate(get_hostname(address), node_key)
        for address in addresses
        if kind == "names"
    }
    for name, node in (own or {"node": shared}).items():
        files[f"{name}.p12"] = pkcs12.serialize_key_and_certificates(
            b"node", node_key, node, [ca], encryption
        )
    for name, content in files.items():
        (directory / name).write_bytes(content)


def _create_certificate(name, key, ca_key, *extensions):
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(
        issuer_name=x509.Name.from_rfc4514_string("CN=lab authority"),
        subject_name=x509.Name.from_rfc4514_string(f"CN={name}"),
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - timedelta(days=1),
        not_valid_after=now + timedelta(days=30),
    )
    for extension in extensions:
        builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
    if not extensions:
        builder._version = x509.Version.v1  # as `openssl req` does; the library has no public way
    return builder.sign(ca_key, hashes.SHA256())
