"""Data that the page embeds compressed and its script decompresses: trends, and item bodies of long lists."""

import base64
import gzip
import json
from collections.abc import Callable, Iterable

from markupsafe import Markup

from auditor.outputs.formatting import escape_nonprintable
from auditor.report.models import TableProfile, format_subject_name

# The page shows three digits. disk_bytes (column 1) needs a fourth, as the page subtracts its values.
_SIGNIFICANT_DIGITS_BY_COLUMN = {1: 4, 2: 3, 3: 3}


class CompressedPayload:
    def __init__(self, tables: Iterable[TableProfile]) -> None:
        self._bodies: dict[str, str] = {}
        self._tables = tables

    def render_body(self, id: str, should_compress: bool, caller: Callable[[], Markup]) -> Markup:
        """Returns the body of a template's `call` block or, if `should_compress`, stores it under `id`."""
        if not should_compress:
            return caller()
        self._bodies[id] = caller()
        return Markup()

    def encode_base64(self) -> str:
        """Returns the payload as base64 of gzipped JSON. Trends are stored by column, which compresses
        better.
        """
        trends = {}
        for table in self._tables:
            if len(table.trend) > 1:
                columns = list(zip(*table.trend, strict=True))
                sizes = [
                    [_round_to_significant_digits(size, digits) for size in columns[index]]
                    for index, digits in _SIGNIFICANT_DIGITS_BY_COLUMN.items()
                ]
                # As text, since a JavaScript number holds only 53 bits.
                bitmaps = [[f"{bitmap:x}" for bitmap in column] for column in columns[4:]]
                trends[escape_nonprintable(format_subject_name(table))] = [columns[0], *sizes, *bitmaps]
        document = json.dumps({"bodies": self._bodies, "trends": trends}, separators=(",", ":"))
        return base64.b64encode(gzip.compress(document.encode(), 6, mtime=0)).decode()


def _round_to_significant_digits(value: int | None, digits: int) -> int | None:
    return value and round(value, digits - len(str(value)))
