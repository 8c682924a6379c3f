"""Content that the terminal, HTML and Markdown outputs must all include."""

from dataclasses import replace
from html import unescape

import pytest
from markdown_it import MarkdownIt

from auditor.outputs import markdown
from auditor.outputs.formatting import collect_next_steps, escape_nonprintable, group_incomplete_results
from auditor.reasons import general, reads
from auditor.report.models import Activity, MeasuredValue, ReportedResult
from tests.unit import reports
from tests.unit.test_html import ParsedPage
from tests.unit.test_terminal import render_plain_text

MARKDOWN = MarkdownIt().enable(["table", "strikethrough"])


def as_markdown(report):
    lines = [line for finding in report.findings for line in markdown.render_finding(finding)]
    return unescape(MARKDOWN.render("\n".join(lines)))


parametrize_outputs = pytest.mark.parametrize(
    "render", [render_plain_text, lambda report: ParsedPage(report).text, as_markdown]
)


@parametrize_outputs
def test_mitigation_precedes_remediation_and_hides_its_key(render):
    finding = reports.build_outage_finding()
    text = render(reports.build_sample_report(finding))
    steps = ["First aid", finding.mitigation.text, "nodetool denylist pump-7", "Cure", finding.remediation]
    assert sorted(steps, key=text.index) == steps
    for expected in finding.statement, "wide-read", "column payload", "conditional writes", "checkout-team":
        assert expected in text
    hidden = render(reports.build_sample_report(finding).without_keys())
    assert "nodetool denylist KEY" in hidden and "pump-7" not in hidden


@parametrize_outputs
@pytest.mark.parametrize(
    ("activity", "expected"),
    [
        (Activity("hit", 210, 3), "is hitting this partition now. The table takes 210 reads and 3 writes"),
        (Activity("not-seen", 5, None), "No request for this partition was seen"),
        (Activity("idle", 0, 0), "not reading or writing this table"),
        (Activity("unknown"), "could not be seen"),
    ],
)
def test_a_large_partition_finding_describes_its_activity(render, activity, expected):
    text = render(reports.build_sample_report(reports.build_large_partition_finding(activity=activity)))
    assert expected in text
    assert ("hitting this partition now" in text) == (activity.state == "hit")


@parametrize_outputs
def test_evidence_has_readable_labels_and_units(render):
    evidence = {
        "skew": MeasuredValue(3.4),
        "rows": MeasuredValue(0, "at-least"),
        "live_bytes": MeasuredValue(5e6),
    }
    text = render(
        reports.build_sample_report(replace(reports.build_hot_partition_finding(), evidence=evidence))
    )
    assert "3.4 times" in text and "5 MB" in text
    assert "skew" not in text and "at least 0" not in text


def test_an_empty_table_is_said_to_be_empty_and_counts_as_audited():
    empty = ReportedResult(
        "large-partition",
        "shop",
        "carts",
        "passed",
        reason=general.UNCLASSIFIED(text="the table has no data"),
    )
    denied = ReportedResult("large-partition", "shop", "payments", "unknown", 0, reads.PERMISSION_DENIED())
    report = reports.build_sample_report(results=(empty, denied))
    assert report.has_audited_table
    for text in render_plain_text(report), ParsedPage(report).text:
        assert "the table has no data" in text and "of the ring seen" not in text


@pytest.mark.parametrize(
    "text",
    [
        reports.MARKUP_INJECTION,
        "# a",
        "- a",
        "12. a",
        "    a",
        "a|b",
        "_a_ *b* ~~c~~ a__b__c",
        "[a](b) &amp; `c`",
        "\\*",
    ],
)
def test_markdown_syntax_in_text_is_escaped(text):
    (inline,) = MARKDOWN.parse(markdown.escape_markdown(text))[1:-1]
    assert [(child.type, child.content) for child in inline.children] == [
        ("text", escape_nonprintable(text).strip())
    ]
    (inline,) = MARKDOWN.parse(markdown.format_code_span(f"x{text}`"))[1:-1]
    assert [(child.type, child.content) for child in inline.children] == [
        ("code_inline", f"x{escape_nonprintable(text)}`")
    ]


def test_a_statement_cannot_close_its_own_block():
    statement = "SELECT a\n```\n# b"
    (block,) = MARKDOWN.parse("\n".join(markdown.format_code_block(statement)))
    assert block.content == statement + ";\n"


@pytest.mark.parametrize(
    "render",
    [
        render_plain_text,
        lambda report: ParsedPage(report).text,
        lambda r: "\n".join(markdown.render_report(r)),
    ],
)
def test_many_denied_tables_give_one_reason_and_one_statement(render):
    text = render(reports.build_unauthorized_report(200))
    assert (
        len(group_incomplete_results(reports.build_unauthorized_report(200), "unknown"))
        == text.count("GRANT")
        == 1
    )
    assert "the role lacks a permission" in text
    assert "GRANT SELECT ON KEYSPACE shop TO auditor;" in text


def test_a_grant_is_never_wider_than_what_was_denied():
    report = reports.build_unauthorized_report(5)
    (step,) = collect_next_steps(
        replace(report, tables=(*report.tables, reports.build_table_profile("readable")))
    )
    assert step.commands == tuple(f"GRANT SELECT ON TABLE shop.t{n} TO auditor;" for n in range(5))


@pytest.mark.parametrize(
    ("reason", "expected"),
    [
        (general.TIME_LIMIT_REACHED(), "audit --full --table shop.t"),
        (reads.INTENSITY_ZERO(), "budget.intensity above 0"),
        (reads.COLUMN_MASKED(), "Grant UNMASK"),
        (reads.REPLICAS_UNREACHABLE(), "nodetool status"),
        (reads.READ_TIMEOUT(), "nodetool tpstats"),
        (reads.TOMBSTONE_ABORT(), "findings first"),
        (general.UNCLASSIFIED(text="from an earlier release"), "cassandra-auditor doctor"),
    ],
)
def test_a_terminal_report_ends_with_the_next_step(reason, expected):
    text = render_plain_text(
        reports.build_sample_report(
            results=(ReportedResult("large-partition", "shop", "t", "unknown", 0, reason),)
        )
    )
    assert expected in text.partition("To see the rest")[2]
