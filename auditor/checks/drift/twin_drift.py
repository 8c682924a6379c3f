"""The twin-drift check: a denormalized table, declared under `twins`, that differs from its source."""

from auditor.checks.base import Check, CheckConfigs, CheckResult
from auditor.checks.context import CheckContext
from auditor.checks.drift.state import ComparisonResult, DriftKind
from auditor.checks.drift.view_drift import DriftConfig, evaluate_pair
from auditor.config.quantities import Duration
from auditor.model.table_pairs import TablePair


class TwinDriftConfig(DriftConfig):
    confirm_after: Duration = 10  # an application's second write lags more than a view's


def evaluate_check(context: CheckContext, configs: CheckConfigs) -> CheckResult | None:
    if context.table.base_table_name or not context.table_pair:
        return None
    return evaluate_pair(context, configs[TwinDriftConfig], _describe_remediation)


def _describe_remediation(pair: TablePair, comparison: ComparisonResult) -> str:
    source, copy, counts = pair.source.name, pair.copy.name, comparison.counts
    steps: dict[DriftKind, str] = {
        "missing": f"{copy} lacks rows that {source} has: write them again.",
        "orphaned": f"{source} lacks rows that {copy} has: delete them there, or restore them.",
        "stale": f"{copy} holds other values than {source}: write those rows again.",
    }
    needed = [step for kind, step in steps.items() if counts.get(kind)]
    return " ".join([*needed, "Then write both tables in one logged batch, so that neither write is lost."])


CHECK = Check("twin-drift", TwinDriftConfig, evaluate_check)
