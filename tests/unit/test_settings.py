"""Parsing and validation of settings from YAML, the environment and options."""

import re
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import get_args

import pytest
import yaml
from pydantic import BaseModel

from auditor.checks.registry import CHECKS
from auditor.model.schema import Replication, Schema, Table
from auditor.report.models import Finding
from auditor.runtime.scope import AuditScope, UnknownNameError
from auditor.runtime.settings import Settings
from auditor.runtime.settings_loader import SettingsError, load_settings

ROOT = Path(__file__).parents[2]
SECRET = "hunter2"


@pytest.fixture
def read(tmp_path):
    def read(content, options=None, **variables):
        path = tmp_path / "settings.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        environment = {f"CASSANDRA_AUDITOR_{name}": value for name, value in variables.items()}
        return load_settings(path, environment, options or {})

    return read


@pytest.fixture
def get_settings_error(read):
    def get_settings_error(content, **variables):
        with pytest.raises(SettingsError) as error:
            read(content, **variables)
        return str(error.value)

    return get_settings_error


@pytest.mark.parametrize(
    ("name", "value", "spellings"),
    [
        ("bytes_per_day", 10**8, ["100MB", "100 mb", "100M", "0.1GB", "100,000,000", "100_000 kB"]),
        ("bytes_per_day", 3 * 2**29, ["1.5GiB", "1536Mi", "1,536 MiB"]),
        ("time_limit", 5400, ["90m", "1h30m", "1h 30min", "1.5 hours", "5,400s", "90 Minutes"]),
        ("max_warnings", 100_000, ["100000", "100,000", "100_000", "100 000", "100'000", "100k", "0.1M"]),
        ("intensity", 0.25, ["0.25", ".25", "25%", "25 %", "'0.25'"]),
    ],
)
def test_usual_spellings(read, name, value, spellings):
    for text in spellings:
        assert getattr(read(f"budget:\n  {name}: {text}").budget, name) == value, text


@pytest.mark.parametrize(
    ("name", "spellings"),
    [
        ("bytes_per_day", ["1,5GB", "0,125GB", "100.000", "1.000.000", "-1GB", "0", "5 parsecs", "9" * 400]),
        ("time_limit", ["300", "1:30", "1h30", "0s", "-5m", "1 month", "9" * 400 + "s"]),
        ("max_warnings", ["100.000", "1,00", "1.5", "yes", "[1]"]),
        ("intensity", ["10", "0,1", "nan", "110%"]),
    ],
)
def test_ambiguous_values_are_rejected_with_their_line_and_setting(get_settings_error, name, spellings):
    for text in spellings:
        assert f"line 2: budget.{name}: " in get_settings_error(f"budget:\n  {name}: {text}")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("budget:\n  intensty: 1", "line 2: budget.intensty: unknown setting; did you mean intensity?"),
        ("checks:\n  large_partition: {}", "did you mean large-partition?"),
        ("checks:\n  large-partition: {max_row: 1}", "did you mean max_rows?"),
        (
            "tables:\n  a.b:\n    large-partition:\n      maxRows: 5",
            "line 4: tables.a.b.large-partition.maxRows",
        ),
        ("cassandra:\n  tls: {cafile: x}", "did you mean ca_file?"),
        ("cassandra:\n  jolokia: {prot: 1}", "did you mean port?"),
        ("twins:\n- {source: a.b, cpy: a.c}", "did you mean copy?"),
        ("twins:\n- {source: a.b, copy: a.*}", "twins.0.copy: expected KEYSPACE.TABLE"),
        (
            "silences:\n- {check: large_partition, table: a, until: 2027-01-01}",
            "did you mean large-partition?",
        ),
        ("silences:\n- {check: replication, table: a, until: 01/06/2027}", "YYYY-MM-DD"),
        ("silences:\n- {check: replication, table: a}", "line 2: silences.0.until: Field required"),
        ("budget: {}\nserver: {}\nbudget: {}", "line 3: budget is given twice, first on line 1"),
        ("exclude:\n- a.b\n- a.c a.d", "line 3: exclude.1: expected KEYSPACE or KEYSPACE.TABLE"),
        ("tables:\n  a/b: {}", "line 2: tables.a…: expected KEYSPACE"),
        ("exclude:\n- *.tmp", "needs quotes"),
        ("budget:\n\tintensity: 1", "line 2: not valid YAML: indent with spaces"),
        ("budget:\n  intensity:\u00a01", "line 2: a no-break space"),
        ("cassandra: {hosts: ['db:9042']}", "the port is set apart"),
        ("schedule: {every: 1h, cron: '@daily'}", "not both"),
        ("state_dir: ~nobody-at-all/state", "no such home"),
        ("```yaml\nbudget: {}\n```", "line 1: not valid YAML: remove Markdown's ``` lines"),
        ("a: &a [*a]", "nested more than"),
        ("- a", "expected lines of `name: value`"),
    ],
)
def test_mistakes_are_explained(get_settings_error, content, message):
    assert message in get_settings_error(content)


def generate_numbered_lines(line, count):
    return "".join(line.format(n=n, before=n - 1) + "\n" for n in range(1, count + 1))


LONG = 900_000  # long enough that a quadratic algorithm would not finish
OVERSIZED_INPUTS = {
    "dashes": ("-" * LONG, "20,000 characters at most"),
    "long name": (f"? {'k' * 10_000}\n: 1", "k…: unknown setting"),
    "long size": (f"budget: {{bytes_per_day: 1{' ' * 19_000}x!}}", "100 characters at most"),
    "merged into itself": ("budget: &a {<<: *a}", "line 1: << merges a mapping into itself"),
    "merged into its child": ("budget: &a {<<: [{<<: *a}]}", "<< merges a mapping into itself"),
    "chain of merges": (
        "a0: &a0 {}\n" + generate_numbered_lines("a{n}: &a{n} {{<<: *a{before}}}", 500),
        "20 deep",
    ),
    "doubling aliases": (
        "a0: &a0 []\n" + generate_numbered_lines("a{n}: &a{n} [" + "*a{before}," * 9 + "]", 9),
        "entries",
    ),
    "repeated text": (f"a: &a {'x' * 10_000}\ninclude: [{'*a,' * 200}]", "aliases written out"),
    "unknown names": (generate_numbered_lines("k{n}: 1", 5000), "\nand 4,990 more"),
    "bad hosts": ("cassandra:\n  hosts: " + "a:1," * 4000, " more"),
    "no such character": (r'state_dir: "\UFFFFFFFF"', "not valid YAML"),
    "null character": (r'state_dir: "C:\0ld"', "use single quotes"),
    "half a character": (r'"\ud800": 1', "use single quotes"),
}


@pytest.mark.parametrize("name", OVERSIZED_INPUTS)
def test_oversized_input_gets_a_short_error_message(get_settings_error, name):
    content, expected = OVERSIZED_INPUTS[name]
    message = get_settings_error(content)
    assert expected in message and len(message) < 3000


def test_a_long_quantity_is_refused_from_the_environment_too(get_settings_error):
    assert "100 characters" in get_settings_error("", BUDGET__BYTES_PER_DAY="1" + " " * LONG + "!")


def test_parsing_stops_at_the_limit_on_entries(read, get_settings_error, monkeypatch):
    monkeypatch.setattr("auditor.runtime.settings_loader.MAX_ENTRIES", 50)
    assert len(read(f"include: [{'a,' * 48}]").include) == 48
    assert "over 50 entries" in get_settings_error(f"include: [{'a,' * 60} 'never closed")


def test_the_first_of_several_merges_wins(read):
    budget = read("budget: {<<: [{max_warnings: 1}, {max_warnings: 2, concurrency: 3}]}").budget
    assert (budget.max_warnings, budget.concurrency) == (1, 3)


@pytest.mark.parametrize(
    "line",
    [
        "pasword: {}",
        "password:{}",
        "password {}",
        "password={}: x",
        "password: {}",
        "password: [{}]",
        "password: *{}",
        "password: !{}",
        "password: &{0} a\n  username: &{0} b",
        "password: '{}",
        "password: {}: b",
        'password: "\\q{}"',
        "password: {0}\n  password: {0}",
        "password_file: {}",
        "jolokia: {{username: a, password: b,{}}}",
        "hosts: ['user:{}@db']",
    ],
)
def test_no_error_repeats_a_secret(get_settings_error, line):
    assert SECRET not in get_settings_error(f"cassandra:\n  port: 1\n  {line.format(SECRET)}\n")


@pytest.mark.parametrize("password", ["no", "0123", "1:30", "1e3", "2027-01-01", "a#b", "off"])
def test_yaml_does_not_reinterpret_a_password(read, password):
    assert read(f"cassandra:\n  username: a\n  password: {password}").cassandra.read_credentials() == (
        "a",
        password,
    )


def test_a_password_file(read, get_settings_error, tmp_path):
    file = tmp_path / "password"
    content = f"cassandra: {{username: a, password_file: {file}}}"
    file.write_bytes(b"\xef\xbb\xbfse cret \r\n")
    assert read(content).cassandra.read_credentials() == ("a", "se cret ")
    assert read(content, CASSANDRA__PASSWORD="").cassandra.read_credentials() == ("a", "se cret ")
    assert read(content, CASSANDRA__PASSWORD="b").cassandra.read_credentials() == ("a", "b")
    file.write_text("secret", "utf-16")
    assert "not text in UTF-8" in get_settings_error(content)


def test_options_override_the_environment_which_overrides_the_file(read, get_settings_error):
    settings = read(
        "cassandra: {port: 1, hosts: a, username: u}\nschedule: {cron: '@daily'}",
        {("cassandra", "port"): "3"},
        CASSANDRA__PORT="2",
        CASSANDRA__HOSTS="b, c",
        SCHEDULE__EVERY="1h",
        CHECKS__LARGE_PARTITION__MAX_ROWS="7",
        PORT="tcp://10.0.0.1:10142",
    )
    assert (settings.cassandra.port, settings.cassandra.hosts) == (3, ("b", "c"))
    assert (settings.cassandra.username, settings.schedule.cron) == ("u", None)
    assert settings.resolve_check_config("large-partition", ("a", "b")).max_rows == 7
    message = get_settings_error("", CASSANDRA__PASWORD=SECRET)
    assert message.startswith("CASSANDRA_AUDITOR_CASSANDRA__PASWORD") and SECRET not in message


@pytest.mark.parametrize(
    ("text", "on"), [("", True), ("{}", True), ("true", True), ("off", False), ("null", False)]
)
def test_a_section_can_be_enabled_or_disabled(read, text, on):
    cassandra = read(f"cassandra:\n  tls: {text}\n  jolokia: {text}\nbudget:\n  # intensity: 1").cassandra
    assert (cassandra.tls is not None, cassandra.jolokia is not None) == (on, on)


def test_overrides_are_layered_and_a_tables_own_entry_wins(read):
    settings = read("""
        checks:
          large-partition: {max_rows: 1, max_bytes: 1MB}
          replication: off
        tables:
          '"Shop"."Cart"': {large-partition: {max_rows: 4}}
          Shop: {large-partition: &shop {max_rows: 2, max_bytes: 2MB}, replication: on}
          Shop.C*: {large-partition: {<<: *shop, max_rows: 3}}
    """)
    names = [("shop", "cart"), ("Shop", "a"), ("Shop", "Cat"), ("Shop", "Cart")]
    configs = [settings.resolve_check_config("large-partition", name) for name in names]
    assert [(config.max_rows, config.max_bytes / 1e6) for config in configs] == [
        (1, 1),
        (2, 2),
        (3, 2),
        (4, 2),
    ]
    assert [
        settings.resolve_check_config("replication", (name, None)).enabled for name in ("shop", "Shop")
    ] == [
        False,
        True,
    ]


@pytest.mark.parametrize(
    ("content", "scope", "selected"),
    [
        ("", AuditScope(), "a.t1 a.t2 a.view A.t1"),
        ("include: a", AuditScope(), "a.t1 a.t2 a.view"),
        ("include: '*.t1'", AuditScope(), "a.t1 a.view A.t1"),
        ("include: a.t[23]", AuditScope(), "a.t2"),
        ("include: a.view, A", AuditScope(), "a.view A.t1"),
        ("{include: [a.*], exclude: [a.t1]}", AuditScope(), "a.t2"),
        ("{include: [A], exclude: [a.t1]}", AuditScope(keyspaces=("a",)), "a.t2"),
        ("exclude: [a]", AuditScope(tables=(("a", "t1"),)), "a.t1 a.view"),
    ],
)
def test_include_and_exclude(read, content, scope, selected):
    assert [
        ".".join(t.full_name) for t in scope.select_tables(build_schema(), read(content))
    ] == selected.split()


def build_schema():
    replication = Replication("SimpleStrategy", ())
    names = [("a", "t1"), ("a", "t2"), ("a", "view"), ("A", "t1")]
    tables = {
        name: Table("", *name, (), replication, base_table_name="t1" if "view" in name else None)
        for name in names
    }
    return Schema({"a": replication, "A": replication}, tables)


def test_an_unknown_table_suggests_the_closest_name():
    with pytest.raises(UnknownNameError, match=r"did you mean a\.view"):
        AuditScope(tables=(("a", "View"),)).select_tables(build_schema(), Settings())


def test_a_silence_covers_its_own_findings_until_its_day_ends(read):
    def is_silenced(timestamp="2027-06-01T23:59:59Z", check="large-partition", table="log_1", token=-5):
        finding = Finding("warning", "", "", {}, check=check, keyspace="a", table=table, token=token)
        return silence.matches_finding(finding, datetime.fromisoformat(timestamp).timestamp())

    (silence,) = read(
        "silences: [{check: large-partition, table: a.log_*, until: 2027-6-1, token: -5}]"
    ).silences
    assert is_silenced()
    assert not any(
        [
            is_silenced("2027-06-02T00:00Z"),
            is_silenced(check="hot-partition"),
            is_silenced(table="b"),
            is_silenced(token=5),
        ]
    )


@pytest.mark.parametrize(
    ("line", "runs"),
    [
        ("0 3 * * 0", "Sun 03 03:00, Sun 10 03:00"),
        ("0 3 * * 7", "Sun 03 03:00, Sun 10 03:00"),
        ("0 3 ? * SUNDAY", "Sun 03 03:00, Sun 10 03:00"),
        ("0 3 * * 1-5", "Fri 01 03:00, Mon 04 03:00, Tue 05 03:00"),
        ("0 3 * * 6-7", "Sat 02 03:00, Sun 03 03:00, Sat 09 03:00"),
        ("0 3 * * sat-mon", "Sat 02 03:00, Sun 03 03:00, Mon 04 03:00, Sat 09 03:00"),
        ("0 3 * * */2", "Sat 02 03:00, Sun 03 03:00, Tue 05 03:00"),
        ("0 3 2 * mon", "Sat 02 03:00, Mon 04 03:00, Mon 11 03:00"),
        ("0 3 */2 * mon", "Mon 11 03:00, Mon 25 03:00"),
        ("0 0 1 jan-may/2 *", "Mon 01 00:00, Sat 01 00:00"),
        ("*/45 1,2 * * *", "Fri 01 01:00, Fri 01 01:45, Fri 01 02:00"),
        ("@weekly", "Sun 03 00:00, Sun 10 00:00"),
    ],
)
def test_cron_expressions_have_standard_semantics(read, line, runs):
    trigger, timestamp = (
        read(f"schedule: {{cron: '{line}'}}").schedule.build_trigger(),
        datetime(2027, 1, 1, tzinfo=UTC),
    )
    for run in runs.split(", "):
        timestamp = trigger.get_next_fire_time(None, timestamp + timedelta(seconds=1))
        assert f"{timestamp:%a %d %H:%M}" == run


@pytest.mark.parametrize(
    "line",
    ["0 3 * *", "0 0 3 * * *", "60 * * * *", "0 3 * * 8", "0 3 * * sunny", "*/0 * * * *", "0 0 30 2 *"],
)
def test_bad_cron_is_refused(get_settings_error, line):
    assert "cron" in get_settings_error(f"schedule: {{cron: '{line}'}}").partition("schedule: ")[2]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_example_is_valid_as_windows_saves_it(read, encoding):
    example = ROOT / "config/example.yaml"
    assert read(example.read_text().replace("\n", "\r\n").encode(encoding)) == load_settings(example, {}, {})


def iter_setting_fields(section, prefix=""):
    """Yields the dotted name and the field of every setting that is not itself a section."""
    for name, field in section.model_fields.items():
        annotations, dotted_name = (
            (field.annotation, *get_args(field.annotation)),
            prefix + (field.alias or name),
        )
        section_classes = [
            annotation
            for annotation in annotations
            if isinstance(annotation, type) and issubclass(annotation, BaseModel)
        ]
        if not section_classes:
            yield dotted_name, field
        elif name not in ("checks", "tables"):
            yield from iter_setting_fields(section_classes[0], f"{dotted_name}.")


def test_the_docs_give_every_setting_and_its_default(read):
    page = (ROOT / "docs/settings.md").read_text()
    documented = dict(re.findall(r"^\| `([\w.-]+)` \| `?(.*?)`? ?\|", page, re.MULTILINE))
    fields = dict(iter_setting_fields(Settings))
    for check in CHECKS.values():
        check_fields = iter_setting_fields(check.config_class, f"checks.{check.id}.")
        fields |= {name: field for name, field in check_fields if not name.endswith(".enabled")}
    assert documented.keys() == fields.keys()
    for name, field in fields.items():
        if field.is_required() or field.default in (None, (), {}, ""):
            continue
        tree = documented[name]
        for part in reversed(name.split(".")):
            tree = {part: tree}
        value = read(yaml.safe_dump(tree))
        for part in name.split("."):
            value = getattr(value, part)
        assert value == field.default, name


@pytest.mark.parametrize(
    ("text", "host", "port"),
    [
        ("gateway", "gateway", None),
        ("gateway:9142", "gateway", 9142),
        ("'[fd00::1]:9142'", "fd00::1", 9142),
        ("fd00::1", "fd00::1", None),
        ("{port: 9142}", None, 9142),
    ],
)
def test_an_address_translation_has_short_forms(read, text, host, port):
    translate = read(f"cassandra:\n  translate:\n    'FD00:0::9': {text}").cassandra.translate
    assert (translate["fd00::9"].host, translate["fd00::9"].port) == (host, port)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("translate: {node1: gateway}", "expected a node's IP address"),
        ("translate: {10.0.0.1: 'gateway:0'}", "port"),
        ("translate: {10.0.0.1: {prot: 1}}", "did you mean port?"),
        ("tls: {verify: ca}", "needs ca_file"),
        ("tls: {verify: none}", "'full' or 'ca'"),
        ("auth_provider: {class: Provider}", "expected module.Class"),
        ("auth_provider: {clas: a.Provider}", "did you mean class?"),
    ],
)
def test_invalid_connection_settings_are_explained(get_settings_error, text, problem):
    assert problem in get_settings_error(f"cassandra:\n  {text}")


def test_the_options_of_a_provider_are_secrets(read):
    settings = read("cassandra: {auth_provider: {class: a.B}}", CASSANDRA__AUTH_PROVIDER__OPTIONS__KEY=SECRET)
    assert settings.cassandra.auth_provider.options["key"].get_secret_value() == SECRET
    assert SECRET not in settings.model_dump_json()
