"""The types of settings that have a unit."""

import re
from typing import Annotated

from pydantic import BeforeValidator, Field

from auditor.units import DAY, parse_count, parse_duration, parse_size


def _parse_ratio(text: object) -> object:
    percent = re.fullmatch(r"(\d+(?:\.\d+)?)\s*%", str(text).strip())
    return float(percent[1]) / 100 if percent else text


Size = Annotated[int, BeforeValidator(parse_size), Field(gt=0, lt=2**63)]
Duration = Annotated[float, BeforeValidator(parse_duration), Field(gt=0, le=3650 * DAY)]
Count = Annotated[int, BeforeValidator(parse_count), Field(gt=0, lt=2**63)]
Ratio = Annotated[float, BeforeValidator(_parse_ratio), Field(ge=0, le=1)]
