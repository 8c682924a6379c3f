"""Selects the tables and checks of one run."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from auditor.checks.base import CheckConfigs
from auditor.checks.registry import CHECKS
from auditor.config.table_patterns import find_closest_name, matches_pattern
from auditor.logs import log
from auditor.model.schema import Schema, Table, TableName
from auditor.model.table_pairs import TablePair, build_table_pair
from auditor.report.models import TableProfile
from auditor.runtime.settings import Settings

SAMPLE_ROWS = 100_000  # of each table, in an audit that is neither full nor scheduled


class UnknownNameError(Exception):
    pass


@dataclass(frozen=True)
class AuditScope:
    keyspaces: tuple[str, ...] = ()
    tables: tuple[TableName, ...] = ()
    checks: tuple[str, ...] = ()
    is_full: bool = False
    show_keys: bool = False
    sample_rows: float = math.inf
    time_limit: float | None = None  # default: budget.time_limit
    force_rescan: bool = True  # ignore stored results; the daemon sets False to resume from them
    # Requested by an operator: rescanned first, ignoring stored results.
    recheck_tables: frozenset[TableName] = frozenset()

    @property
    def is_narrowed(self) -> bool:
        return bool(self.keyspaces or self.tables or self.checks)

    def select_tables(self, schema: Schema, settings: Settings) -> list[Table]:
        """Returns the tables to audit. A view is selected with its base table.

        A keyspace in this scope overrides `include`, and a table also overrides `exclude`.
        """
        for keyspace in self.keyspaces:
            if keyspace not in schema.keyspaces:
                raise UnknownNameError(_format_unknown_name("keyspace", keyspace, list(schema.keyspaces)))
        named = {find_table(schema, name).full_name for name in self.tables}

        def is_selected(table: Table) -> bool:
            names = _get_names(table)
            if self.keyspaces or self.tables:
                included = table.keyspace in self.keyspaces
            else:
                included = any(map(settings.is_included, names))
            return bool(names & named) or (included and not _is_excluded(table, settings))

        return list(filter(is_selected, schema.tables.values()))

    def get_check_configs(self, settings: Settings, name: tuple[str, str | None]) -> CheckConfigs:
        configs = {check: settings.resolve_check_config(check, name) for check in CHECKS}
        for check in CHECKS if self.checks else ():
            configs[check] = configs[check].model_copy(update={"enabled": check in self.checks})
        return CheckConfigs(configs)


def validate_include(
    settings: Settings, schema: Schema, selected: Sequence[Table], audited_before: Sequence[TableProfile]
) -> None:
    """Raise UnknownNameError if a pattern matches nothing, and so the report would be empty or lose a table.

    Otherwise the pattern is only logged: it may name a table that was dropped, or is not created yet.
    """
    # A table that was just dropped still matches, so that one cycle resolves its findings.
    names = {*schema.tables, *((table.keyspace, table.table) for table in audited_before)}
    names |= {(keyspace, "") for keyspace in schema.keyspaces}
    unmatched = [
        pattern for pattern in settings.include if not any(matches_pattern(pattern, name) for name in names)
    ]
    if not unmatched:
        return
    omitted_ids = {table.id for table in schema.tables.values() if not _is_excluded(table, settings)}
    omitted_ids -= {table.id for table in selected}
    if len(unmatched) < len(settings.include) and not any(
        table.id in omitted_ids for table in audited_before
    ):
        log.warning("include_unmatched", patterns=unmatched)
        return
    pattern = unmatched[0]
    suggestion = find_closest_name(
        pattern, [f"{keyspace}.{table or '*'}" for keyspace, table in sorted(names)]
    )
    raise UnknownNameError(
        f"include: {pattern} matches no keyspace or table"
        + (f"; did you mean {suggestion}?" if suggestion else "")
    )


def _get_names(table: Table) -> set[TableName]:
    """Return the names that select `table`: its own and, for a view, its base table's."""
    return {table.full_name, (table.keyspace, table.base_table_name or table.name)}


def _is_excluded(table: Table, settings: Settings) -> bool:
    return any(map(settings.is_excluded, _get_names(table)))


def find_table(schema: Schema, name: TableName) -> Table:
    if name not in schema.tables:
        raise UnknownNameError(
            _format_unknown_name("table", ".".join(name), [".".join(known) for known in schema.tables])
        )
    return schema.tables[name]


def _format_unknown_name(kind: str, name: str, known: list[str]) -> str:
    suggestion = find_closest_name(name, known)
    return f"there is no {kind} {name}" + (f"; did you mean {suggestion}?" if suggestion else "")


def find_table_pair(table: Table, schema: Schema, settings: Settings) -> TablePair | None:
    origins: list[tuple[TableName, dict[str, str]]] = (
        [((table.keyspace, table.base_table_name), {})] if table.base_table_name else []
    )
    origins += [
        (twin.source, dict(twin.rename)) for twin in settings.twins if twin.copy_table == table.full_name
    ]
    for source, rename in origins:
        if source not in schema.tables:
            return TablePair(table, table, mismatch_reason=f"its source, {'.'.join(source)}, does not exist")
        return build_table_pair(schema.tables[source], table, rename)
    return None


def iter_missing_twin_tables(schema: Schema, settings: Settings) -> Iterator[TableName]:
    return (twin.copy_table for twin in settings.twins if twin.copy_table not in schema.tables)
