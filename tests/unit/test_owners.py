from dataclasses import replace

import pytest

from auditor.outputs.filters import filter_report
from auditor.runtime.audit import _assign_owners
from auditor.runtime.settings import Settings
from auditor.runtime.settings_loader import SettingsError, load_settings
from tests.sim import SimAuditor, SimCluster, SimPartition

OWNERS = {
    "*": "all",
    "*.reviews_archive_old": "old",
    "shop": "shop",
    "shop.rev*": "rev",
    'shop."rev"': "exact",
}


@pytest.mark.parametrize("order", [list, reversed])
@pytest.mark.parametrize(
    ("name", "owner"),
    [
        (("other", "t"), "all"),
        (("other", "reviews_archive_old"), "old"),
        (("shop", "carts"), "shop"),
        (("shop", None), "shop"),
        (("shop", "reviews_archive_old"), "rev"),
        (("shop", "rev"), "exact"),
    ],
)
def test_the_most_specific_pattern_wins(order, name, owner):
    assert Settings(owners=dict(order(OWNERS.items()))).find_owner(name) == owner


@pytest.mark.parametrize("entry", ['"shop.*": ""', '"shop.*": "a\\nb"', '"shop.*": [a, b]', '"a b": team'])
def test_a_bad_entry_is_refused_with_its_line(tmp_path, entry):
    (tmp_path / "settings.yaml").write_text(f"owners:\n  {entry}\n")
    with pytest.raises(SettingsError, match="line 2"):
        load_settings(tmp_path / "settings.yaml", {}, {})


def test_everything_about_a_table_follows_its_owner():
    cluster, low_thresholds = SimCluster(), {"checks": {"large-partition": {"max_rows": 100}}}
    for name in "a", "b":
        cluster.table(name).put(0, SimPartition(200))
    auditor = SimAuditor(cluster, low_thresholds | {"owners": {"app.a": "first"}})
    assert {f["table"]: f["owner"] for f in auditor.run_cycle().get_findings("large-partition")} == {
        "a": "first",
        "b": None,
    }

    cluster.tables["a"].put(0, None)
    auditor.session.settings = Settings(**low_thresholds, owners={"app.a": "second"})
    auditor.run_cycle(recheck=["a"])
    filtered = filter_report(auditor.report, (("owner", ("second",)),))
    assert {entry.table for entry in (*filtered.results, *filtered.tables)} == {"a"}
    assert [entry.finding.table for entry in filtered.resolved] == ["a"]

    tables = auditor.session.schema.tables
    tables["app", "b"] = replace(tables["app", "b"], base_table_name="a")  # as if it were a view
    assert {table.owner for table in _assign_owners(auditor.session, auditor.report).tables} == {"second"}
