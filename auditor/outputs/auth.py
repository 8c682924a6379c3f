"""TLS and token authentication for the HTTP servers. It has few imports, to keep the agent small."""

import base64
import hmac
import ssl
from http import HTTPStatus
from pathlib import Path

from auditor.outputs.listener import TEXT_CONTENT_TYPE, HttpResponse

BEARER_AUTH_CHALLENGE = HttpResponse(
    HTTPStatus.UNAUTHORIZED,
    {"WWW-Authenticate": "Bearer", "Content-Type": TEXT_CONTENT_TYPE},
    b"a bearer token is needed\n",
)
BASIC_AUTH_CHALLENGE = HttpResponse(
    HTTPStatus.UNAUTHORIZED,
    {
        "WWW-Authenticate": 'Basic realm="cassandra-auditor", charset="UTF-8"',
        "Content-Type": TEXT_CONTENT_TYPE,
    },
    b"sign in with any name and the token as the password, or send it as a bearer token\n",
)


def create_server_tls_context(cert_file: Path, key_file: Path) -> ssl.SSLContext:
    """Returns a server TLS context. Raises ValueError if `cert_file` or `key_file` cannot be loaded."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(cert_file, key_file, password="")  # never prompts
    except OSError:
        raise ValueError("the files are not a PEM certificate and a matching key") from None
    return context


def is_authorized(token_file: Path | None, authorization: str, basic: bool = False) -> bool:
    """Returns whether the `authorization` header holds the token in `token_file`; True without a file.

    The file is read on each call, so that a rotated token takes effect. An empty file rejects every request.
    With `basic`, the token may be a Basic password. A browser resends that on cross-site requests, so use
    `basic` only for read-only routes.
    """
    if not token_file:
        return True
    scheme, _, credentials = authorization.partition(" ")
    try:
        token, client_token = token_file.read_text("utf-8-sig").strip(), credentials.strip().encode("latin-1")
        if basic and scheme.lower() == "basic":
            scheme, client_token = "bearer", base64.b64decode(client_token).partition(b":")[2]
    except (OSError, ValueError):
        return False
    return bool(token) and scheme.lower() == "bearer" and hmac.compare_digest(client_token, token.encode())
