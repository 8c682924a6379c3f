"""Creates the driver's authentication provider from the settings."""

import pkgutil
from typing import Any

from cassandra.auth import AuthProvider, PlainTextAuthProvider

from auditor.client.errors import ClusterError
from auditor.config.sections import CassandraSettings


def create_auth_provider(settings: CassandraSettings) -> Any:
    credentials, provider_settings = settings.read_credentials(), settings.auth_provider
    if not provider_settings:
        return credentials and PlainTextAuthProvider(*credentials)
    options = {name: value.get_secret_value() for name, value in provider_settings.options.items()}
    options |= zip(("username", "password"), credentials or (), strict=False)
    try:
        provider = pkgutil.resolve_name(provider_settings.name)
    except (ImportError, AttributeError):
        raise _create_provider_error(
            f"cannot import {provider_settings.name}; install its package beside the auditor"
        ) from None
    if not (isinstance(provider, type) and issubclass(provider, AuthProvider)):
        raise _create_provider_error(f"{provider_settings.name} is not a cassandra.auth.AuthProvider")
    try:
        return provider(**options)
    except Exception as error:  # its text may hold a secret
        option_names = ", ".join(options) or "no options"
        raise _create_provider_error(
            f"{provider_settings.name} raised {type(error).__name__} when given {option_names}"
        ) from None


def _create_provider_error(problem: str) -> ClusterError:
    return ClusterError(f"cassandra.auth_provider: {problem}")
