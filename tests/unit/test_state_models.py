"""Every field of every runtime class that the state holds is either stored or declared transient."""

import dataclasses
import enum
import itertools
import json
import types
import typing
from collections.abc import Mapping

import pytest

from auditor.checks.registry import COLLECTORS
from auditor.reasons import reads
from auditor.reasons.base import Reason
from auditor.report.models import DriftedRowExample, Finding, Mitigation, TableProfile
from auditor.state import AuditorState
from auditor.state.entries import (
    CLUSTER_CODEC,
    POLL_CODEC,
    REPORT_CODEC,
    TABLE_CODECS,
    USAGE_CODEC,
    decode_entry,
    encode_state,
)

CODECS = {
    "cluster": CLUSTER_CODEC,
    "usage": USAGE_CODEC,
    "report": REPORT_CODEC,
    "poll": POLL_CODEC,
    **TABLE_CODECS,
}
TRANSIENT_FIELDS = {
    # These hold keys.
    (Finding, "key"),
    (Finding, "keyed_confirm"),
    (DriftedRowExample, "key"),
    (Mitigation, "keyed_commands"),
    (TableProfile, "trend"),  # restored from the table's own entry
}


class ValueGenerator:
    """Builds a value of a type with every field set. `variant` selects among literals and booleans."""

    def __init__(self, variant):
        self._numbers, self._variant = itertools.count(1001), variant

    def generate_value(self, annotation):
        origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
        number = next(self._numbers)
        if origin in (types.UnionType, typing.Union):
            return self.generate_value(arguments[0])
        if origin is typing.Literal:
            return self._choose_option(arguments, number)
        if origin in (dict, Mapping):
            return {self.generate_value(arguments[0]): self.generate_value(arguments[1])}
        if origin is list or (origin is tuple and arguments[-1] is ...):
            return origin(self.generate_value(arguments[0]) for _ in range(2))
        if origin is tuple:
            return tuple(map(self.generate_value, arguments))
        if annotation is Reason:
            return reads.REPLICA_NOT_VERIFIED(node=f"node{number}")
        if annotation is bool or issubclass(annotation, enum.Enum):
            return self._choose_option((False, True) if annotation is bool else list(annotation), number)
        if annotation in (int, float, str):
            return {int: number, float: number + 0.5, str: f"text{number}"}[annotation]
        return annotation(
            **{name: self.generate_value(hint) for name, hint in typing.get_type_hints(annotation).items()}
        )

    def _choose_option(self, options, number):
        return options[(number + self._variant) % len(options)]


def find_lost_fields(before, after, field=None):
    """Yield (class, field name) of each innermost field whose value differs."""
    if before == after:
        return
    if type(before) is type(after) and (dataclasses.is_dataclass(before) or hasattr(before, "_fields")):
        for name in typing.get_type_hints(type(before)):
            yield from find_lost_fields(getattr(before, name), getattr(after, name), (type(before), name))
    elif isinstance(before, list | tuple) and type(before) is type(after) and len(before) == len(after):
        for pair in zip(before, after, strict=True):
            yield from find_lost_fields(*pair, field)
    elif isinstance(before, dict) and isinstance(after, dict) and before.keys() == after.keys():
        for key, value in before.items():
            yield from find_lost_fields(value, after[key], field)
    else:
        yield field


def test_only_transient_fields_are_lost_by_a_save():
    lost_fields = set()
    for codec, variant in itertools.product(CODECS.values(), range(8)):
        value = ValueGenerator(variant).generate_value(codec.runtime_type)
        lost_fields.update(find_lost_fields(value, codec.decode(codec.encode(value))))
    assert lost_fields == TRANSIENT_FIELDS


def test_every_attribute_of_the_state_is_stored():
    generator, loaded = ValueGenerator(0), AuditorState()
    hints = typing.get_type_hints(AuditorState)
    state = AuditorState(
        **{name: generator.generate_value(hint) for name, hint in hints.items() if name != "tables"}
    )
    for (kind, entry_id), body in encode_state(state).items():
        decode_entry(loaded, kind, entry_id, body)
    assert set(find_lost_fields(state, loaded)) <= TRANSIENT_FIELDS


def test_every_state_class_that_a_collector_declares_has_a_codec():
    stored_types = {codec.runtime_type for codec in TABLE_CODECS.values()}
    assert {collector.state_class for collector in COLLECTORS if collector.state_class} <= stored_types


def iter_objects(document):
    if isinstance(document, dict):
        yield document
    if isinstance(document, dict | list):
        for value in document.values() if isinstance(document, dict) else document:
            yield from iter_objects(value)


@pytest.mark.parametrize("kind", CODECS)
def test_an_unknown_field_is_refused_at_any_depth(kind):
    codec = CODECS[kind]
    document = json.loads(codec.encode(ValueGenerator(0).generate_value(codec.runtime_type)))
    for json_object in list(iter_objects(document)):
        json_object["unknown"] = [None]
        with pytest.raises(ValueError, match="unknown"):
            codec.decode(json.dumps(document))
        del json_object["unknown"]


def test_a_reason_whose_code_was_removed_keeps_its_text():
    report = ValueGenerator(0).generate_value(REPORT_CODEC.runtime_type)
    loaded = REPORT_CODEC.decode(REPORT_CODEC.encode(report).replace("replica_not_verified", "removed"))
    reason = loaded.results[0].reason
    assert (reason.code, reason.text) == ("unclassified", report.results[0].reason.text)
