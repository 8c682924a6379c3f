import re
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from auditor.outputs.formatting import format_executable_statement
from auditor.outputs.html import render_page
from auditor.report.diff import compare_reports
from auditor.report.models import NodeHistogramMaxima, ReportedResult
from auditor.units import DAY, MB
from tests.unit import reports

pytestmark = pytest.mark.slow  # installing Chromium needs Debian, and root

EXPAND_DETAILS_SCRIPT = "document.querySelectorAll('details').forEach((each) => (each.open = true))"


def get_brightness(page, style_property):
    color = page.evaluate("(what) => getComputedStyle(document.body)[what]", style_property)
    return sum(map(int, re.findall(r"\d+", color))) / 3


@pytest.mark.parametrize("from_file", [False, True])
@pytest.mark.parametrize("has_clipboard_api", [True, False])
def test_copy_gives_the_exact_statement(open_report, from_file, has_clipboard_api):
    statement = (
        f"CREATE TABLE \"<é>&amp;\" (\n    a  int\n) WITH comment = '{from_file} {has_clipboard_api}';"
    )
    page = open_report(
        reports.build_sample_report(reports.build_large_partition_finding(statements=(statement,))), from_file
    )
    if not has_clipboard_api:  # as over plain HTTP to another host
        page.evaluate("navigator.clipboard.writeText = undefined")
    button = page.locator(".copy").first
    button.click()
    expect(button).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == statement


def test_the_worst_finding_is_open_and_the_others_expand(open_report):
    page = open_report(reports.build_incident_report())
    expect(page.get_by_text(reports.build_large_partition_finding().summary).first).to_be_in_viewport()
    expect(page.locator(".finding[open] svg")).to_have_count(3)
    remediation = page.get_by_text(reports.build_hot_partition_finding().remediation)
    expect(remediation).to_be_hidden()
    page.get_by_role("button", name="Expand all").click()
    expect(remediation).to_be_visible()


def test_the_colors_follow_the_system_color_scheme(open_report):
    page = open_report(reports.build_incident_report(), color_scheme="light")
    assert get_brightness(page, "color") < 60 < 200 < get_brightness(page, "backgroundColor")
    page.emulate_media(color_scheme="dark")
    assert get_brightness(page, "backgroundColor") < 60 < 200 < get_brightness(page, "color")


@pytest.mark.parametrize(
    "report",
    [None, reports.build_incident_report(), reports.build_history_report(), reports.build_injection_report()],
)
def test_nothing_overflows_a_320_pixel_viewport(open_report, report):
    page = open_report(report, viewport={"width": 320, "height": 640})
    page.evaluate(EXPAND_DETAILS_SCRIPT)
    expect(page.locator(".table:not(:has(.body))")).to_have_count(0)
    assert page.evaluate("document.documentElement.scrollWidth") == 320


def test_injected_markup_is_escaped_in_a_table_parsed_on_demand(open_report):
    injection_report, large_report = reports.build_injection_report(), reports.build_large_report(30, 30)
    findings = (
        *large_report.findings,
        *(replace(finding, severity="info") for finding in injection_report.findings),
    )
    page = open_report(
        replace(
            injection_report,
            findings=findings,
            silenced=(),
            tables=injection_report.tables + large_report.tables,
        )
    )
    page.get_by_role("searchbox").fill("onerror")
    page.get_by_role("link", name="More about this table").click()
    expect(page.locator(".table[open] .map")).to_be_visible()
    expect(page.locator(".table[open] td").first).to_contain_text("<img src=x")
    expect(page.locator("img")).to_have_count(0)
    assert page.locator("pre:visible").first.text_content() == format_executable_statement(
        reports.build_injection_report().findings[0].preferred_confirm
    )


def test_the_token_from_an_alert_finds_its_finding(open_report):
    page = open_report(reports.build_incident_report())
    page.get_by_role("searchbox").fill(str(2**62))
    expect(page.locator(".item:visible")).to_have_count(1)
    expect(page.locator(".item:visible")).to_contain_text("fan-2")

    page.get_by_role("link", name="More about this table").click()
    expect(page.locator(".table[open] .ring")).to_be_in_viewport()

    page.get_by_role("searchbox").fill("no-such-table")
    expect(page.get_by_text("Nothing in this report matches")).to_be_visible()


def test_an_old_report_shows_its_age(open_report):
    page = open_report(reports.build_healthy_report())
    page.clock.set_fixed_time(reports.NOW + 3 * 3600)
    page.reload()
    expect(page.locator("header time")).to_have_attribute("data-age", "3 hours ago")


def test_the_worst_table_is_readable_without_javascript(open_report):
    page = open_report(reports.build_incident_report(), java_script_enabled=False)
    page.locator(".table > summary").first.click()
    expect(page.locator(".table[open] .ring")).to_be_visible()


def test_a_thousand_tables_need_few_elements_and_the_last_is_reachable(open_report):
    page = open_report(reports.build_large_report(), fragment="#table-shop.table_0999")
    expect(page.locator(".table[open]")).to_be_in_viewport()
    # The count of elements decides the load time, and does not depend on how busy the machine is.
    assert page.evaluate("document.querySelectorAll('*').length") < 25_000
    page.get_by_role("searchbox").fill("table_0777")
    expect(page.locator(".table:not([hidden])")).to_have_count(1)


def locate_finding_card(page, finding):
    return page.locator(f"#finding-{finding.id}")


def test_a_link_opens_its_finding_also_in_an_open_tab_and_after_back(open_report, server):
    report = reports.build_large_report(120, 120)
    last, other, later = report.findings[-1], report.findings[50], reports.build_hot_partition_finding()
    page = open_report(report, fragment=f"#finding-{last.id}")
    expect(locate_finding_card(page, last).get_by_text(last.remediation)).to_be_in_viewport()
    expect(locate_finding_card(page, last).get_by_role("link", name=last.id)).to_have_attribute(
        "href", f"#finding-{last.id}"
    )

    page.get_by_role("searchbox").fill(last.table)
    page.goto(page.url.replace(last.id, other.id))
    expect(locate_finding_card(page, other).get_by_text(other.remediation)).to_be_in_viewport()
    page.go_back()
    expect(locate_finding_card(page, last).get_by_text(last.remediation)).to_be_in_viewport()

    server.page = render_page(replace(report, findings=(*report.findings, later)))  # a cycle later
    page.goto(page.url.replace(last.id, later.id))
    expect(page.get_by_text(later.remediation)).to_be_in_viewport()


def test_a_link_to_a_resolved_or_unknown_finding_shows_its_status(open_report):
    page = open_report(
        reports.build_history_report(), fragment=f"#finding-{reports.build_unique_index_finding().id}"
    )
    expect(locate_finding_card(page, reports.build_unique_index_finding())).to_be_in_viewport()
    expect(locate_finding_card(page, reports.build_unique_index_finding())).to_contain_text("resolved")
    page = open_report(reports.build_history_report(), fragment="#finding-000000000000")
    expect(page.get_by_text("The linked finding is not in this report")).to_be_in_viewport()


@pytest.mark.parametrize(
    ("pasted", "finding"),
    [
        (f"shop.readings, token {2**62}:", reports.build_growing_partition_finding()),
        (f"shop.readings, token {str(2**62)[:5]}…:", reports.build_growing_partition_finding()),
        (
            "shop.products, token 0: share 42%, against a limit of 10%. To see it: SELECT x",
            reports.build_hot_partition_finding(),
        ),
        (
            "shop.users, index users_email_idx: rows per value 1.02, against a minimum",
            reports.build_unique_index_finding(),
        ),
        ("legacy: racks 3, against a limit of 1.", reports.build_replication_finding()),
        (str(2**60 + 12345), reports.build_tombstone_range_finding()),
        (
            f"http://auditor/#finding-{reports.build_view_drift_finding().id}",
            reports.build_view_drift_finding(),
        ),
    ],
    ids=lambda parameter: parameter if isinstance(parameter, str) else "",
)
def test_pasted_text_finds_and_opens_its_finding(open_report, pasted, finding):
    page = open_report(reports.build_incident_report())
    page.get_by_role("searchbox").fill(pasted)
    expect(page.locator(".finding:visible")).to_have_count(1)
    expect(locate_finding_card(page, finding).get_by_text(finding.remediation)).to_be_visible()


def test_a_passed_check_and_a_node_find_their_table_wherever_it_is_listed(open_report):
    report = reports.build_large_report(40, 0)
    table_profile = replace(
        reports.build_table_profile("lone", largest=3), nodes=(NodeHistogramMaxima("10.9.9.9", 1, 0, 0),)
    )
    passed = ReportedResult("view-drift", "shop", "lone", "passed")
    page = open_report(
        replace(report, tables=(*report.tables, table_profile), results=(*report.results, passed))
    )
    for text in "view-drift", "10.9.9.9":
        page.get_by_role("searchbox").fill(text)
        expect(page.locator(".item:visible")).to_have_count(1)
        expect(page.locator(".item:visible").get_by_text(text)).to_be_visible()


def test_an_incomplete_check_gives_its_next_step_once_and_only_for_what_is_shown(open_report):
    report = reports.build_unauthorized_report(200)
    page = open_report(replace(report, tables=(*report.tables, reports.build_table_profile("readable"))))
    expect(page.locator(".gap")).to_have_count(1)
    page.locator(".gap .copy").click()
    assert page.evaluate("navigator.clipboard.readText()").count("GRANT SELECT ON TABLE") == 200

    page.get_by_role("searchbox").fill("shop.t177")
    assert set(re.findall(r"shop\.t\d+", page.locator(".gap").text_content())) == {"shop.t177"}
    expect(page.locator(".gap pre")).to_have_text("GRANT SELECT ON TABLE shop.t177 TO auditor;")
    page.get_by_role("searchbox").fill("")
    expect(page.locator(".gap")).to_contain_text("and 194 more")


@pytest.mark.parametrize(("width", "height"), [(390, 720), (1366, 650)])
def test_the_remediation_is_in_the_initial_viewport(open_report, width, height):
    viewport = {"width": width, "height": height}
    page = open_report(reports.build_incident_report(), viewport=viewport)
    expect(page.get_by_text(reports.build_large_partition_finding().remediation).first).to_be_in_viewport(
        ratio=1
    )
    page = open_report(reports.build_history_report(), viewport=viewport)
    expect(page.get_by_text("nodetool denylist pump-7")).to_be_in_viewport(ratio=1)


def test_every_node_is_listed(open_report):
    nodes = tuple(
        NodeHistogramMaxima(f"10.0.1.{n}", n * MB, 90_000 if n == 1 else 3, 9) for n in range(1, 13)
    )
    report = replace(
        reports.build_healthy_report(), tables=(replace(reports.build_table_profile("carts"), nodes=nodes),)
    )
    page = open_report(report, fragment="#table-shop.carts")
    expect(page.locator("tr:visible:has(td)")).to_have_count(12)
    expect(page.locator("tr:has(.most)")).to_contain_text("10.0.1.1")


@pytest.mark.parametrize("how", ["expand", "print"])
def test_every_finding_is_shown_when_expanded_or_printed(open_report, how):
    page = open_report(reports.build_large_report(120, 120))
    if how == "print":
        page.pdf(page_ranges="1")
    else:
        page.get_by_role("button", name="Expand all").click()
    expect(
        page.get_by_text(reports.build_large_partition_finding().remediation).filter(visible=True)
    ).to_have_count(120)


def test_a_silenced_finding_shows_its_reason_and_expiry(open_report):
    page = open_report(reports.build_incident_report())
    expect(page.locator("#silenced").get_by_text("Silenced until 2027-02-01: migrating")).to_be_visible()


def test_the_changes_follow_the_selected_period(open_report):
    page = open_report(reports.build_history_report())
    kinds, growth = page.locator("#changes .item:visible .badge"), page.locator("#growth .change")
    expect(page.locator("#findings + section")).to_have_id("changes")
    expect(kinds).to_have_text(["new", "resolved"])
    expect(growth).to_have_text([re.compile(r"shop.readings \+2\d\d MB"), re.compile("shop.products")])
    page.get_by_label("Period").select_option(label="In the last hour")
    expect(kinds).to_have_text(["new"])
    page.get_by_label("Period").select_option(label="In the last week")
    expect(kinds).to_have_text(["new", "worse", "resolved"])
    expect(page.locator("#changes")).to_contain_text("rows: 1,240,000, was warning, 300,000")
    page.get_by_label("Period").select_option(label="Since a time in UTC")
    page.get_by_label("Since, in UTC").fill("2020-01-01T00:00")
    expect(kinds).to_have_text(["new", "worse", "resolved", "resolved"])
    expect(page.locator("#period-note")).to_contain_text("when the history begins")


def test_a_baseline_replaces_the_history(open_report, server):
    page, new = open_report(reports.build_healthy_report()), reports.build_incident_report()
    old = replace(new, findings=new.findings[1:], time=new.time - 7 * DAY)
    server.page = render_page(new, compare_reports(old, new))
    page.reload()
    expect(page.locator("#changes .item:visible")).to_have_text([re.compile(r"new\s+shop.readings")])


def test_the_owner_filter_applies_to_every_section(open_report):
    page = open_report(reports.build_history_report())
    page.get_by_label("Owner").select_option("catalog")
    assert set(re.findall(r"shop\.\w+", page.locator("main").inner_text())) == {"shop.products"}


def test_the_map_shows_each_fault_at_its_token_and_its_time(open_report):
    page = open_report(reports.build_history_report(), fragment="#table-shop.readings")
    expect(page.locator(".table[open] .spark")).to_have_count(3)
    map_box = page.locator(".table[open] .map svg").bounding_box()

    def get_position(css_class):
        """Returns the mark's left and right (time) and its top (token), as fractions of the map."""
        box = page.locator(f".table[open] .map path.{css_class}").bounding_box()
        left = (box["x"] - map_box["x"]) / map_box["width"]
        return left, left + box["width"] / map_box["width"], (box["y"] - map_box["y"]) / map_box["height"]

    (_, large_end, large_top), (hot_start, _, hot_top), (_, tombstones_end, tombstones_top) = map(
        get_position, ("warning", "critical", "unknown")
    )
    expected = [0.5 + token / 2**64 for token in (reports.TOKEN, 0, 2**60)]
    assert [large_top, hot_top, tombstones_top] == pytest.approx(expected, abs=1.1 / 64)
    assert tombstones_end < hot_start < large_end == pytest.approx(1)
