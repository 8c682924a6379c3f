"""The readers and results that full and sampled comparisons share."""

from auditor.checks.collector import TableAudit
from auditor.checks.drift.pair_side import PairSide
from auditor.checks.drift.state import ComparisonResult
from auditor.checks.drift.verifier import MAX_READS, DriftVerifier
from auditor.model.table_pairs import TablePair
from auditor.reasons import drift as reasons
from auditor.scan.quota import WorkloadClass


class ComparisonContext:
    """The state of one comparison. Each 2-tuple is ordered (source, copy)."""

    def __init__(
        self, copy: TableAudit, pair: TablePair, confirm_after: float, workload_class: WorkloadClass
    ) -> None:
        source = copy.get_table_audit(pair.source)
        self.audits = source, copy
        self.readers = source.create_reader(workload_class), copy.create_reader(workload_class)
        self.sides = PairSide(pair, False), PairSide(pair, True)
        self.comparison = ComparisonResult(copy.get_current_time())
        self.verifier = DriftVerifier(self.readers, self.sides, self.comparison, confirm_after)
        self.empty_key_count = 0  # base rows that were read, and whose partition key in the view is empty

    def add_uncompared_rows(self) -> None:
        """Records in the comparison why some of the rows that were read have no result."""
        if self.empty_key_count:
            self.comparison.add_limitation(reasons.EMPTY_VIEW_KEY(row_count=self.empty_key_count))
        if row_count := self.verifier.unconfirmed_count:
            self.comparison.add_limitation(
                reasons.CANDIDATES_UNCONFIRMED(row_count=row_count, read_count=MAX_READS)
            )
