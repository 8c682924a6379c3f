"""docs/reasons.md, from the reason types that the product declares."""

import re

from auditor.outputs.markdown import escape_markdown, format_code_span
from auditor.reasons.catalog import get_reason_types

INTRODUCTION = """\
# Reason codes

A result that is `partial` or `unknown` says why, and so does a `found` that may have missed more. A `passed` can carry a note, such as that the table is empty.
In the [JSON report](commands.md#the-json-report), `reason_code` is stable and `reason` is its text. Match the code: the text may be reworded.
A name in braces is filled in for each result, and never holds a key or a cell value. `make deploy-files` generates this page from `auditor/reasons/`.
"""
SECTIONS = {
    True: """\
## Limits of the configured sources

No later cycle completes these results until you take the step. The outcome is `partial`, or `found` if the check has findings.
The terminal, Markdown and the report page give each code once, with its tables. They raise neither `CassandraAuditorIncomplete` nor `CassandraAuditorBlind`;
the metric [`source_limited_checks`](metrics.md#what-was-seen) counts them.
""",
    False: """\
## Other reasons

These end by themselves, or mean that something which is configured does not work, such as a role without a grant.
A result that stays `unknown` for an hour raises [`CassandraAuditorBlind`](alerts.md#cassandraauditorblind).
One that stays incomplete for a week raises [`CassandraAuditorIncomplete`](alerts.md#cassandraauditorincomplete).
""",
}


def render_page():
    lines = [INTRODUCTION]
    for is_permanent, heading in SECTIONS.items():
        lines += [heading, "| Code | Meaning | Next step |", "|---|---|---|"]
        for reason_code, reason_type in sorted(get_reason_types().items()):
            if reason_type.is_permanent == is_permanent:
                command = reason_type.command and format_code_span(reason_type.command).replace("|", r"\|")
                step = f"{format_cell(reason_type.next_step)} {command}".strip()
                lines.append(f"| `{reason_code}` | {format_cell(reason_type.template)} | {step} |")
        lines.append("")
    return "\n".join(lines)


def format_cell(text):
    """Escapes `text` for a table cell, and keeps its code spans."""
    return re.sub(
        r"\\`(.*?)\\`", lambda span: "`" + re.sub(r"\\([^|])", r"\1", span[1]) + "`", escape_markdown(text)
    )
