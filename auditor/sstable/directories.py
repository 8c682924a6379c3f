"""Lists and opens a table's live SSTables while the server adds and deletes them."""

import re
import resource
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from auditor.sstable.component_file import ReadMeter, SSTableReadError
from auditor.sstable.reader import SSTable

MAX_TRANSACTION_LOG_BYTES = 2**23
MAX_LISTING_ATTEMPTS = 20
_COMPONENT_PATTERN = re.compile(r"(.+)-(?:Data|Index|Partitions)\.db", re.DOTALL)
_TRANSACTION_LOG_PATTERN = re.compile(r"(?:.*_)?txn_.*\.log")
_LOG_RECORD_PATTERN = re.compile(r"(add|remove|commit|abort):\[([^,]*),[^,]*,[^,]*\]\[\d*\]", re.IGNORECASE)

SkipReasons = dict[str, str]  # path -> reason


def raise_open_file_limit() -> None:
    """Raises the open file limit to its hard limit. All of a table's SSTables are open, 4 files each."""
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # macOS refuses its own "unlimited"
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))


def parse_descriptor(path: str) -> str | None:
    """Returns the descriptor (the path without its component) of a data or index file, or None."""
    component = _COMPONENT_PATTERN.fullmatch(path)
    return component[1] if component else None


def describe_read_error(error: SSTableReadError | OSError) -> str:
    if isinstance(error, SSTableReadError):
        return str(error)
    file = re.search(r"\w+\.db$", str(error.filename))
    return f"{file[0]}: {error.strerror}" if file else str(error.strerror)


@contextmanager
def open_live_sstables(
    sstable_paths: Sequence[Path], meter: ReadMeter
) -> Iterator[tuple[list[SSTable], SkipReasons]]:
    """Opens the SSTables that were live at one point in time. Each path is a directory or a component."""
    opened: dict[str, SSTable] = {}
    try:
        after = list_live_descriptors(sstable_paths)
        for _ in range(MAX_LISTING_ATTEMPTS):
            live, skipped = after[0], dict(after[1])
            for descriptor in sorted(live - opened.keys()):
                try:
                    opened[descriptor] = SSTable(descriptor, meter)
                except (SSTableReadError, OSError) as error:
                    skipped[f"{descriptor}-Data.db"] = describe_read_error(error)
            before, after = after, list_live_descriptors(sstable_paths)
            if before == after:
                break
        else:
            skipped[str(sstable_paths[0])] = "its files kept changing"
        yield [opened[descriptor] for descriptor in sorted(live & opened.keys())], skipped
    finally:
        for sstable in opened.values():
            sstable.close()


def list_live_descriptors(sstable_paths: Sequence[Path]) -> tuple[set[str], SkipReasons]:
    """Returns the live descriptors and skip reasons.

    Transaction logs exclude unfinished and obsolete ones.
    """
    descriptors: set[str] = set()
    skipped: SkipReasons = {}
    logs: dict[str, list[tuple[str, str]]] = defaultdict(list)  # one replica per directory; one may be ahead
    for sstable_path in sstable_paths:
        try:
            paths = [sstable_path] if sstable_path.is_file() else list(sstable_path.iterdir())
        except OSError as error:
            paths, skipped[str(sstable_path)] = [], describe_read_error(error)
        for path in paths:
            if descriptor := parse_descriptor(str(path)):
                descriptors.add(descriptor)
            elif _TRANSACTION_LOG_PATTERN.fullmatch(path.name):
                try:
                    logs[path.name] += _read_transaction_log(path)
                except (SSTableReadError, OSError) as error:
                    skipped[str(path)] = describe_read_error(error)
    non_live_names: set[str] = set()
    for records in logs.values():
        non_live_action = "remove" if any(action == "commit" for action, _ in records) else "add"
        non_live_names.update(name for action, name in records if action == non_live_action)
    return {
        descriptor for descriptor in descriptors if descriptor.rpartition("/")[2] not in non_live_names
    }, skipped


def _read_transaction_log(log: Path) -> list[tuple[str, str]]:
    """Returns (action, SSTable name) records.

    Paths are dropped, since the server's mount point may differ.
    """
    if log.stat().st_size > MAX_TRANSACTION_LOG_BYTES or not log.is_file():
        raise SSTableReadError("not a transaction log")
    *lines, last = map(_LOG_RECORD_PATTERN.fullmatch, log.read_text("latin-1").rstrip("\n").split("\n"))
    if not all(lines):  # the last line may be half written
        raise SSTableReadError("the transaction log is damaged")
    return [
        (record[1].lower(), record[2].rpartition("/")[2].rstrip("-")) for record in (*lines, last) if record
    ]
