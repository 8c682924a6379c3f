import json
from dataclasses import replace

from auditor.outputs.json_report import render_json
from tests.unit import reports


def test_times_are_iso_or_null():
    document = json.loads(render_json(reports.build_stale_report()))
    first, *_, last = document["results"]
    (finding,) = document["findings"]
    assert list(first) == [
        "check",
        "keyspace",
        "table",
        "outcome",
        "coverage",
        "reason",
        "reason_code",
        "as_of",
    ]
    assert document["time"] == "2027-01-02T14:26:40+00:00"
    assert (first["as_of"], last["as_of"]) == ("2027-01-02T09:26:40+00:00", None)
    assert finding["first_seen"] == "2026-12-30T14:26:40+00:00"
    assert finding["last_measured"] == "2027-01-02T14:06:40+00:00"
    assert finding["id"] == "da83cc217d95"  # users store ids, so no release may change them


def test_an_id_depends_on_the_subject_and_not_the_evidence():
    finding = reports.build_large_partition_finding()
    assert replace(finding.without_keys(), severity="info", evidence={}, first_seen=1).id == finding.id
    changes = {"check": "x", "keyspace": "x", "table": None, "token": 0, "index": "x", "operation": "read"}
    ids = {replace(finding, **{name: value}).id for name, value in changes.items()}
    assert len(ids - {finding.id}) == len(changes)
