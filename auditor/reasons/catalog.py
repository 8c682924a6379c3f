"""Finds every `ReasonType` that a module of this package declares, and restores stored reasons."""

import importlib
import pkgutil
from collections.abc import Mapping
from functools import cache

import auditor.reasons
from auditor.reasons.base import ParameterValue, Reason, ReasonType
from auditor.reasons.general import UNCLASSIFIED


@cache
def get_reason_types() -> Mapping[str, ReasonType]:
    """Every reason type by its code. Raises ValueError if two types share a code."""
    types: dict[str, ReasonType] = {}
    for module in pkgutil.iter_modules(auditor.reasons.__path__, "auditor.reasons."):
        for value in vars(importlib.import_module(module.name)).values():
            if isinstance(value, ReasonType) and types.setdefault(value.code, value) is not value:
                raise ValueError(f"reason code {value.code} is declared twice")
    return types


def restore_reason(code: str | None, parameters: Mapping[str, ParameterValue], text: str) -> Reason:
    """The stored reason. Without a known `code` whose template takes `parameters`, only `text` is kept."""
    reason_type = get_reason_types().get(code or "")
    if reason_type and reason_type.parameter_names <= parameters.keys():
        return reason_type(**parameters)
    return UNCLASSIFIED(text=text)
