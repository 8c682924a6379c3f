"""`sstables`: the largest partitions of every table under some paths."""

import math
import os
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from auditor.sstable.component_file import ReadMeter
from auditor.sstable.directories import SkipReasons, describe_read_error, open_live_sstables, parse_descriptor
from auditor.sstable.search import PartitionSearch, compute_threshold_shares

DEFAULT_MIN_SIZE = 100_000_000  # the default of large-partition, whose settings are slow to import
_BASE_LOOKUP_BUDGET = 20_000
_TABLE_DIRECTORY_PATTERN = re.compile(r"(.+)-([0-9a-f]{32})")
_BACKUP_DIRECTORIES = {"snapshots", "backups"}
# These keyspaces, like the hidden directories of legacy indexes, have SSTables not ordered by token.
_LOCAL_KEYSPACES = {"system", "system_accord", "system_cluster_metadata"}


class _TableDirectory(NamedTuple):
    keyspace: str
    table: str
    id: str  # a dropped table's directory remains beside that of a recreated one
    copy: str  # such as snapshots/monday, which must not be added to the live files


def list_partitions(
    paths: Sequence[Path], min_size: Callable[[tuple[str, str]], int], top: int, show_keys: bool
) -> dict[str, Any]:
    started, meter = time.perf_counter(), ReadMeter()
    skipped: SkipReasons = {}
    paths_by_table: dict[_TableDirectory, list[Path]] = defaultdict(list)
    for sstable_path in _find_sstable_paths(paths, skipped):
        paths_by_table[
            _parse_table_directory(sstable_path.parent if sstable_path.is_file() else sstable_path)
        ].append(sstable_path)
    tables = []
    for table in sorted(paths_by_table):
        size = min_size((table.keyspace, table.table))
        with open_live_sstables(paths_by_table[table], meter) as opened:
            search = PartitionSearch(*opened)
            for sstable, share in compute_threshold_shares(search.sstables).items():
                search.scan_sstable(sstable, size * share)
            # A scan that reached its fragment limit cannot rule candidates out, so the list cannot be
            # complete.
            is_truncated = any(scan.threshold > scan.requested_threshold for scan in search.scans.values())
            max_lookups = _BASE_LOOKUP_BUDGET + top * len(search.scans) if is_truncated else math.inf
            partitions, complete_above_bytes = search.find_largest_partitions(size, top, max_lookups)
            keys = [search.find_key(partition.token) if show_keys else None for partition in partitions]
        if not (search.sstables or search.skipped):
            continue  # the empty directory of a dropped table
        skipped |= search.skipped
        tables.append(
            {name: value or None for name, value in table._asdict().items()}
            | {
                "complete": not search.skipped,
                "sstables": len(search.sstables),
                "bytes": sum(sstable.data_length for sstable in search.sstables),
                "more": complete_above_bytes > size,
                "floor": complete_above_bytes,
                "partitions": [
                    {
                        "token": str(token),
                        "key_hex": key and key.hex(),
                        "bytes": total,
                        "sstables": sstable_count,
                    }
                    for (token, total, sstable_count), key in zip(partitions, keys, strict=True)
                ],
            }
        )
    return {
        "format": 1,
        "complete": not skipped,
        "tables": tables,
        "skipped": [{"path": path, "reason": reason} for path, reason in sorted(skipped.items())],
        "cost": {"seconds": round(time.perf_counter() - started, 3), "bytes_read": meter.bytes_read},
    }


def _find_sstable_paths(paths: Sequence[Path], skipped: SkipReasons) -> Iterator[Path]:
    """Yields each table directory under `paths`, and each SSTable component that `paths` names directly."""
    visited: set[Path] = set()

    def on_error(error: OSError) -> None:
        skipped[error.filename] = describe_read_error(error)

    for path in filter(Path.is_dir, paths):
        # Not resolved: a table directory may be a symbolic link to a directory of any name.
        for name, children, files in os.walk(os.path.abspath(path), onerror=on_error, followlinks=True):  # noqa: PTH100
            directory = Path(name)
            if directory.resolve() in visited:
                children.clear()
                continue
            visited.add(directory.resolve())
            has_sstables = any(map(parse_descriptor, files))
            is_table = has_sstables or _TABLE_DIRECTORY_PATTERN.fullmatch(directory.name)
            excluded = _BACKUP_DIRECTORIES if is_table else _LOCAL_KEYSPACES
            children[:] = [
                child for child in children if child not in {*excluded, "lost+found"} and child[0] != "."
            ]
            if is_table:
                yield directory
    for file in {path.parent.resolve() / path.name for path in paths if not path.is_dir()}:
        if parse_descriptor(file.name) and file.parent not in visited:
            yield file


def _parse_table_directory(directory: Path) -> _TableDirectory:
    for ancestor in (directory, *directory.parents[:3]):
        if match := _TABLE_DIRECTORY_PATTERN.fullmatch(ancestor.name):
            return _TableDirectory(
                ancestor.parent.name, match[1], match[2], "/".join(directory.relative_to(ancestor).parts)
            )
    return _TableDirectory(directory.parent.name, directory.name, "", "")


def format_listing(listing: dict[str, Any]) -> list[str]:
    lines = []
    for table in listing["tables"]:
        name = f"{table['keyspace']}.{table['table']}" + (f" ({table['copy']})" if table["copy"] else "")
        notes = [f"{table['bytes']:,} bytes in {_format_sstable_count(table['sstables'])}"]
        if not table["complete"]:
            notes.append("incomplete")
        elif not table["partitions"]:
            notes.append(f"no partition of {table['floor']:,} bytes or more")
        lines.append(f"{name}: {', '.join(notes)}")
        for entry in table["partitions"]:
            key = f", key {_format_key(entry['key_hex'])}" if entry["key_hex"] else ""
            lines.append(
                f"{entry['bytes']:>17,} bytes in {_format_sstable_count(entry['sstables'])}, token {entry['token']}{key}"
            )
        if table["more"]:
            lines.append(f"  There may be more below {table['floor']:,} bytes.")
    lines += [f"Skipped {entry['path']}: {entry['reason']}" for entry in listing["skipped"]]
    cost = listing["cost"]
    return [*lines, f"Read {cost['bytes_read']:,} bytes in {cost['seconds']:.2f} s."]


def _format_sstable_count(count: int) -> str:
    return f"{count:,} SSTable{'s' * (count != 1)}"


def _format_key(key_hex: str) -> str:
    """Formats a key as hex, plus ASCII if printable. Its type is unknown, so the text is only a guess."""
    text = bytes.fromhex(key_hex).decode("latin-1")
    return f"0x{key_hex}" + (f" ({text})" if text.isascii() and text.isprintable() else "")
