"""Conversions of the values that several kinds of entry hold."""

from auditor.model.tokens import TokenRange
from auditor.reasons.base import Reason
from auditor.reasons.catalog import restore_reason
from auditor.report.models import SizePoint
from auditor.sources.metrics import TableMetricTotals
from auditor.state import models


def dump_reason(reason: Reason) -> models.StoredReason:
    return {"code": reason.code, "parameters": dict(reason.parameters), "text": reason.text}


def load_reason(stored: models.StoredReason) -> Reason:
    return restore_reason(stored["code"], stored["parameters"], stored["text"])


def dump_token_range(token_range: TokenRange) -> models.TokenRange:
    return token_range.start, token_range.end


def load_token_range(stored: models.TokenRange) -> TokenRange:
    start, end = stored
    return TokenRange(start=start, end=end)


def dump_totals(totals: TableMetricTotals | None) -> models.TableTotals | None:
    return (totals.max_partition_size, totals.disk_bytes, totals.writes) if totals else None


def load_totals(stored: models.TableTotals | None) -> TableMetricTotals | None:
    if stored is None:
        return None
    max_partition_size, disk_bytes, write_count = stored
    return TableMetricTotals(max_partition_size=max_partition_size, disk_bytes=disk_bytes, writes=write_count)


def dump_size_point(point: SizePoint) -> models.SizePoint:
    return point.time, point.rows, point.bytes


def load_size_point(stored: models.SizePoint) -> SizePoint:
    time, row_count, size_bytes = stored
    return SizePoint(time=time, rows=row_count, bytes=size_bytes)
