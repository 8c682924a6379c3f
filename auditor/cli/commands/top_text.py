"""What `top` saw, for a terminal."""

from collections.abc import Iterator
from typing import Any

from rich.text import Text

from auditor.cql.text import format_key_condition
from auditor.outputs.formatting import escape_nonprintable, format_count
from auditor.units import format_number, format_percentage, format_size

MAX_NODES = 6
_KEY_TITLES = {
    "reads": "Most read",
    "writes": "Most written",
    "rows": "Most rows",
    "tombstones": "Tombstones",
    "write-bytes": "Most bytes",
    "contention": "Contention",
}


def render_top(seen: dict[str, Any], brief: bool = False) -> Iterator[Text]:
    """A brief view leaves more room for other tables on one screen."""
    nodes = f"{seen['nodes_reached']} of {format_count(seen['nodes_known'], 'node')}"
    yield Text.assemble(
        (escape_nonprintable(seen["cluster"]), "bold"),
        ": ",
        (nodes, "bold red" * (seen["nodes_reached"] < seen["nodes_known"])),
        f", over the last {format_number(seen['seconds'])} s",
    )
    unseen = [
        Text(
            escape_nonprintable(f"Not seen. {reason.rstrip('.')}{'' if reason.endswith(';') else '.'}"), "dim"
        )
        for reason in seen["unseen"]
    ]
    yield from unseen * brief
    for table in seen["tables"]:
        yield Text()
        yield from _render_table(table, brief)
    if more := seen.get("more_tables"):
        yield from (Text(), Text(f"and {format_count(more, 'quieter table')}; name one to see it"))
    if not seen["tables"] and seen["nodes_reached"]:
        yield from (Text(), Text("No request to any table was seen."))
    if unseen and not brief:
        yield from (Text(), *unseen)


def _render_table(table: dict[str, Any], brief: bool) -> Iterator[Text]:
    yield Text.assemble(
        (escape_nonprintable(f"{table['keyspace']}.{table['table']}"), "bold"), "  ", _format_rates(table)
    )
    for n, statement in enumerate(table["statements"]):
        if statement["habit"] or not (brief and n):
            size = (
                f", {format_number(partitions)} partitions"
                if (partitions := statement["partitions"] or 0) > 1
                else ""
            )
            habit = (f"{statement['habit']} ", "bold red") if statement["habit"] else ""
            cost = f"{statement['share_of_time']:.0%} of its time, about {format_number(statement['milliseconds'])} ms{size}"
            yield _render_labeled_line("" if n else "Statements", Text.assemble(habit, cost))
            yield _render_labeled_line("", Text(escape_nonprintable(statement["text"]), "cyan"))
    for by, title in _KEY_TITLES.items():
        for n, key in enumerate([key for key in table["keys"] if key["by"] == by][: 2 if brief else None]):
            name = format_key_condition(key["key"]) if key["key"] else f"token {key['token']}"
            yield _render_labeled_line(
                "" if n else title,
                Text.assemble(f"{_format_key_metric(key):<24}", (escape_nonprintable(name), "bold")),
            )
    # The slowest first.
    nodes = sorted(
        table["nodes"], key=lambda node: (-max(_get_p99_latencies(node).values(), default=0), node["node"])
    )
    shown = 1 if brief else MAX_NODES
    for n, node in enumerate(nodes[:shown]):
        latencies = ", ".join(
            f"{kind} {_format_milliseconds(ms)}" for kind, ms in _get_p99_latencies(node).items()
        )
        text = f"{node['node']:<16} {_format_rates(node)}" + f"; p99 {latencies}" * bool(latencies)
        yield _render_labeled_line(
            "" if n else "Slowest node" if brief else "Nodes", Text(escape_nonprintable(text))
        )
    if nodes[shown:] and not brief:
        yield _render_labeled_line("", Text(f"and {len(nodes) - shown} more in --format json", "dim"))


def _render_labeled_line(label: str, text: Text) -> Text:
    return Text.assemble((f"  {label:<14}", "dim"), text)


def _format_rates(counts: dict[str, Any]) -> str:
    if counts["reads_per_second"] is None:
        return "its rates are not known"
    rates = [
        f"{format_number(rate)} {kind}/s"
        for kind in ("reads", "writes", "scans")
        if (rate := counts[f"{kind}_per_second"])
    ]
    return ", ".join(rates) or "no request ended"


def _get_p99_latencies(node: dict[str, Any]) -> dict[str, float]:
    kinds = (kind for kind in ("read", "write", "scan") if node[f"{kind}s_per_second"])
    return {kind: node[f"{kind}_p99_ms"] for kind in kinds if node[f"{kind}_p99_ms"] is not None}


def _format_milliseconds(value: float) -> str:
    return f"{format_number(value)} ms" if value else "under 1 ms"


def _format_key_metric(key: dict[str, Any]) -> str:
    if key["share"] is None:
        return f"{key['value']:,} in one read"
    if key["by"] == "write-bytes":
        return f"{format_size(key['value'])} ({format_percentage(key['share'])})"
    if key["by"] == "contention":
        return format_count(key["value"], "retry", "retries")
    low, high = key["interval"]
    return f"{format_percentage(key['share'])} ({low:.0%} to {max(high, 0.01):.0%})"
