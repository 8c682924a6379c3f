"""Authentication providers that the settings name."""

import pytest

from auditor.client.auth import create_auth_provider
from auditor.client.errors import ClusterError
from auditor.config.sections import CassandraSettings

PLAIN = "cassandra.auth.PlainTextAuthProvider"


def test_a_provider_gets_the_username_and_password():
    provider = create_auth_provider(
        CassandraSettings(username="a", password="b", auth_provider={"class": PLAIN})
    )
    assert (provider.username, provider.password) == ("a", "b")


@pytest.mark.parametrize(
    ("name", "problem"),
    [
        ("no_such.Provider", "cannot import no_such.Provider"),
        ("cassandra.auth.Missing", "cannot import cassandra.auth.Missing"),
        ("builtins.dict", "is not a cassandra.auth.AuthProvider"),
        (PLAIN, "raised TypeError when given token"),
    ],
)
def test_a_provider_error_gives_its_cause_without_secrets(name, problem):
    with pytest.raises(ClusterError, match=problem) as raised:
        create_auth_provider(
            CassandraSettings(auth_provider={"class": name, "options": {"token": "hunter2"}})
        )
    assert "hunter2" not in str(raised.value)
