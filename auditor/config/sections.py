"""The parts of the settings that do not depend on the checks."""

import re
import ssl
from collections.abc import Mapping
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, SecretStr, model_validator

from auditor.config.quantities import Count, Duration, Ratio, Size
from auditor.units import DAY, GB, MINUTE


class SettingsSection(BaseModel):
    # Built on first use: most commands never see most sections, and start-up time counts.
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


def _parse_list(value: object) -> object:
    """Splits a comma-separated string into a list. Other values are returned unchanged."""
    if not isinstance(value, str):
        return value
    items = value[1:-1] if value.startswith("[") and value.endswith("]") else value
    return [item.strip().strip("\"'") for item in items.split(",") if item.strip()]


def create_boolean_shorthand(on: object, off: object) -> BeforeValidator:
    """Returns a validator that replaces `true` with `on` and `false` with `off`, for a whole section."""
    words = dict.fromkeys(("true", "yes", "on"), on) | dict.fromkeys(("false", "no", "off"), off)
    return BeforeValidator(lambda value: words.get(str(value).lower(), value))


def _expand_home_directory(path: Path) -> Path:
    try:
        return path.expanduser()
    except RuntimeError:
        raise ValueError("there is no such home directory") from None


def _validate_readable_file(path: Path) -> Path:
    """Checks that `path` is readable. The error omits it, as it may be a misplaced password."""
    try:
        path.open("rb").close()
    except OSError as error:
        raise ValueError(f"cannot read the file: {error.strerror}") from None
    return path


def _validate_utf8_file(path: Path) -> Path:
    try:
        read_secret(path)
    except UnicodeError:
        raise ValueError("the file is not text in UTF-8; save it in that encoding") from None
    return path


def split_address(text: str) -> tuple[str, int]:
    host, colon, port = text.rpartition(":")
    if not (colon and port.isdecimal() and int(port) < 65536):
        raise ValueError("expected HOST:PORT, such as 0.0.0.0:10142")
    return host.strip("[]") or "0.0.0.0", int(port)


def _validate_listen_address(text: str) -> str:
    split_address(text)
    return text


def _validate_host(text: str) -> str:
    if text.count(":") == 1 or "]:" in text or text.split() != [text]:
        raise ValueError("expected a host name or address alone; the port is set apart")
    return text.strip("[]")


def _normalize_ip_address(text: str) -> str:
    try:
        return str(ip_address(text))
    except ValueError:
        raise ValueError("expected a node's IP address, as `doctor` prints it") from None


def _validate_class_name(text: str) -> str:
    if "." not in text or not all(map(str.isidentifier, text.split("."))):
        raise ValueError("expected module.Class, such as cassandra.auth.DSEGSSAPIAuthProvider")
    return text


def format_http_origin(tls: "ClientTls | None", host: str, port: int) -> str:
    return f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"


def read_secret(path: Path) -> str:
    return path.read_text("utf-8-sig").rstrip("\r\n")


CommaSeparated = BeforeValidator(_parse_list)
ExpandedPath = Annotated[Path, AfterValidator(_expand_home_directory)]
ReadableFile = Annotated[ExpandedPath, AfterValidator(_validate_readable_file)]
SecretFile = Annotated[ReadableFile, AfterValidator(_validate_utf8_file)]
Port = Annotated[int, Field(ge=1, le=65535)]
Host = Annotated[str, AfterValidator(_validate_host)]


class ClientTls(SettingsSection):
    ca_file: ReadableFile | None = None  # default: the system's certificate authorities
    cert_file: ReadableFile | None = None
    key_file: ReadableFile | None = None
    server_name: str | None = None  # without one, each node's address must be in its certificate
    verify: Literal["full", "ca"] = "full"

    def create_ssl_context(self) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self.ca_file)
        # Python 3.13+ rejects a CA certificate without extensions, such as K8ssandra's. Cassandra accepts it.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        context.check_hostname = self.verify == "full"
        if self.cert_file:
            context.load_cert_chain(self.cert_file, self.key_file, password="")
        return context

    def build_urllib3_options(self) -> dict[str, Any]:
        options = {"ssl_context": self.create_ssl_context(), "server_hostname": self.server_name}
        return options | {"assert_hostname": False} if self.verify == "ca" else options

    @model_validator(mode="after")
    def _validate_certificate_files(self) -> Self:
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs cert_file")
        try:
            self.create_ssl_context()
        except OSError as error:
            raise ValueError(f"the files are not PEM certificates and a key that fits: {error}") from None
        return self

    @model_validator(mode="after")
    def _validate_verify_mode(self) -> Self:
        if self.verify == "ca" and not self.ca_file:
            raise ValueError(
                "verify: ca needs ca_file, since anyone can get a public authority's certificate"
            )
        return self


class LoginSettings(SettingsSection):
    username: str | None = None
    username_file: SecretFile | None = None
    password: SecretStr | None = None
    password_file: SecretFile | None = None
    tls: Annotated[ClientTls | None, create_boolean_shorthand({}, None)] = None

    def read_credentials(self) -> tuple[str, str] | None:
        """Files are read on each call, so that a rotated secret is picked up."""
        username = read_secret(self.username_file) if self.username_file else self.username
        password = self.password.get_secret_value() if self.password else ""
        if username is None:
            return None
        return username, read_secret(self.password_file) if self.password_file else password

    @model_validator(mode="after")
    def _validate_credentials(self) -> Self:
        for name in ("username", "password"):
            if getattr(self, name) and getattr(self, f"{name}_file"):
                raise ValueError(f"give {name} or {name}_file, not both")
        if (self.password or self.password_file) and not (self.username or self.username_file):
            raise ValueError("a password needs a username")
        return self


class JolokiaSettings(LoginSettings):
    port: Port = 8778


class BearerTokenSettings(SettingsSection):
    token_file: SecretFile | None = None

    @model_validator(mode="after")
    def _validate_token_file(self) -> Self:
        if self.token_file and not read_secret(self.token_file).strip():
            raise ValueError("token_file is empty")
        return self


class AgentSettings(BearerTokenSettings):
    port: Port = 10143
    tls: Annotated[ClientTls | None, create_boolean_shorthand({}, None)] = None


class AddressTranslation(SettingsSection):
    """Overrides the host and ports at which one node is reached. Unset fields are not translated."""

    host: Host | None = None
    port: Port | None = None
    jolokia_port: Port | None = None
    agent_port: Port | None = None

    @model_validator(mode="before")
    @classmethod
    def _parse_host_and_port(cls, value: object) -> object:
        """Accepts HOST or HOST:PORT as shorthand for the section."""
        if not isinstance(value, str):
            return value
        with_port = re.fullmatch(r"([^:]+|\[.*\]):([^:]*)", value)
        return {"host": with_port[1], "port": with_port[2]} if with_port else {"host": value}


class AuthProvider(SettingsSection):
    name: Annotated[str, AfterValidator(_validate_class_name)] = Field(alias="class")
    options: Mapping[str, SecretStr] = {}


class CassandraSettings(LoginSettings):
    hosts: Annotated[tuple[Host, ...], CommaSeparated, Field(min_length=1)] = ("127.0.0.1",)
    port: Port = 9042
    translate: Mapping[Annotated[str, AfterValidator(_normalize_ip_address)], AddressTranslation] = {}
    auth_provider: AuthProvider | None = None
    local_datacenter: str | None = None
    # Longer than the server's 10 s range read timeout, so that its error arrives before the client timeout.
    request_timeout: Duration = 12
    can_unmask: bool = False
    jolokia: Annotated[JolokiaSettings | None, create_boolean_shorthand({}, None)] = None
    agent: Annotated[AgentSettings | None, create_boolean_shorthand({}, None)] = None

    @property
    def uses_authentication(self) -> bool:
        return bool(self.read_credentials() or self.auth_provider)


class BudgetSettings(SettingsSection):
    intensity: Ratio = 0.1
    concurrency: Annotated[int, Field(ge=1, le=64)] | None = None
    time_limit: Duration = 5 * MINUTE
    bytes_per_day: Size = 20 * GB
    sweep_every: Duration = DAY
    max_row_bytes: Size | None = None  # a quarter of the node's heap
    max_warnings: Count = 50
    max_pending_compactions: Count = 20
    spill_limit: Size = GB

    @property
    def is_throttled(self) -> bool:
        return self.intensity < 1

    @property
    def max_in_flight(self) -> int:
        return self.concurrency or (1 if self.is_throttled else 4)


class ServerTls(SettingsSection):
    cert_file: ReadableFile
    key_file: ReadableFile


class ServerSettings(BearerTokenSettings):
    listen: Annotated[str, AfterValidator(_validate_listen_address)] = "127.0.0.1:10142"
    show_keys: bool = False
    max_series: Count = 10_000
    tls: ServerTls | None = None


class DaskSettings(SettingsSection):
    scheduler: str
