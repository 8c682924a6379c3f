"""Compares large sets of digests through a temporary file, without holding them in memory."""

import os
import tempfile
from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from auditor.client.errors import ErrorKind, ReadError
from auditor.reasons import drift as reasons

BUCKET_COUNT = 256
SUM_SHIFT = 52  # digests that agree above this bit are added up together
DIGEST_BYTES = 8
WINDOW_ROWS = 40_000  # how far a row may move within its label between two reads, and still be matched
ERASED_DIGEST = 0  # replaces an unmatched digest in the file


class _DigestRun(NamedTuple):
    side: int
    label: int
    offset: int
    length: int
    first_position: int  # among the digests of its label


def _to_read_error(error: OSError) -> ReadError:
    """Returns an `INVALID` error, as for the spill limit: any other token range would fail too."""
    return ReadError(ErrorKind.INVALID, reasons.SPILL_WRITE_FAILED(error=str(error.strerror)))


class SpillFile:
    """Add digests, call `remove_unmatched` once, and then look up the matched digests with `get_matched`."""

    def __init__(self, directory: Path | None, limit: int, side_count: int = 2) -> None:
        try:
            self._file = tempfile.TemporaryFile(dir=directory)  # noqa: SIM115 - has no name, and `close` ends it
        except OSError as error:
            raise _to_read_error(error) from None
        self._max_bytes, self._size_bytes = limit, 0
        self._runs: dict[int, list[_DigestRun]] = defaultdict(list)  # by label
        self._sums = [0] * side_count

    @property
    def free_bytes(self) -> int:
        return self._max_bytes - self._size_bytes

    def close(self) -> None:
        with suppress(OSError):  # a full disk again, when the buffer is flushed
            self._file.close()

    def add_digests(self, side: int, label: int, digests: Iterable[int]) -> None:
        """A label belongs to one side. Its digests are added in the order of their rows."""
        batch, runs = array("Q", digests), self._runs[label]
        if DIGEST_BYTES * len(batch) > self.free_bytes:
            raise ReadError(ErrorKind.INVALID, reasons.SPILL_LIMIT_REACHED())
        self._write_digests(self._size_bytes, batch)
        self._sums[side] += sum(batch) + (len(batch) << 128)
        position = runs[-1].first_position + runs[-1].length if runs else 0
        runs.append(_DigestRun(side, label, self._size_bytes, len(batch), position))
        self._size_bytes += DIGEST_BYTES * len(batch)

    def remove_unmatched(self) -> set[int]:
        """Erases the digests that some side lacks, and returns their labels.

        Sums rule out nearly every digest, so only the remaining ones are sorted and compared.
        """
        labels: set[int] = set()
        if len(set(self._sums)) == 1:  # the usual case; keyed digests do not add up alike by chance
            return labels
        runs = [run for runs in self._runs.values() for run in runs]
        is_different = self._compare_sums(runs)
        starts = [self._sort_candidates(run, is_different) for run in runs]
        candidate_bytes = DIGEST_BYTES * sum(start[-1] for start in starts)
        step = max(1, BUCKET_COUNT * 2**20 // max(candidate_bytes, 1))  # about 1 MB of digests at a time
        for first in range(0, BUCKET_COUNT, step):
            segments = [
                (
                    run,
                    start[first],
                    self._read_digests(run, start[first], start[min(first + step, BUCKET_COUNT)]),
                )
                for run, start in zip(runs, starts, strict=True)
            ]
            sides: list[set[int]] = [set() for _ in self._sums]
            for run, _, digests in segments:
                sides[run.side].update(digests)
            matched = set.intersection(*sides)
            for run, start, digests in segments:
                if not matched.issuperset(digests):
                    labels.add(run.label)
                    kept = array("Q", (digest if digest in matched else ERASED_DIGEST for digest in digests))
                    self._write_digests(run.offset + DIGEST_BYTES * start, kept)
        return labels

    def get_matched(self, label: int, position: int) -> set[int]:
        """The label's matched digests, from at least `WINDOW_ROWS` rows on either side of `position`."""
        return {
            digest
            for run in self._runs[label]
            if -WINDOW_ROWS <= position - run.first_position <= run.length + WINDOW_ROWS
            for digest in self._read_digests(run, 0, run.length)
        } - {ERASED_DIGEST}

    def _compare_sums(self, runs: list[_DigestRun]) -> list[bool]:
        """For each value of a digest's top bits, whether the sides' digests with it add up differently."""
        sums_by_side = [[0] * 2 ** (64 - SUM_SHIFT) for _ in self._sums]
        for run in runs:
            sums = sums_by_side[run.side]
            for digest in self._read_digests(run, 0, run.length):
                sums[digest >> SUM_SHIFT] += digest or 1  # a zero must change the sum too
        return [len(set(sums)) > 1 for sums in zip(*sums_by_side, strict=True)]

    def _sort_candidates(self, run: _DigestRun, is_different: list[bool]) -> "array[int]":
        """Moves the run's possibly unmatched digests to its start, sorted. Returns where each bucket starts."""
        digests = self._read_digests(run, 0, run.length)
        candidates = sorted([digest for digest in digests if is_different[digest >> SUM_SHIFT]])
        others = [digest for digest in digests if not is_different[digest >> SUM_SHIFT]]
        self._write_digests(run.offset, array("Q", candidates + others))
        return array(
            "I", (bisect_left(candidates, n * 2**64 // BUCKET_COUNT) for n in range(BUCKET_COUNT + 1))
        )

    def _read_digests(self, run: _DigestRun, start: int, end: int) -> "array[int]":
        size, offset = DIGEST_BYTES * (end - start), run.offset + DIGEST_BYTES * start
        return array("Q", os.pread(self._file.fileno(), size, offset))

    def _write_digests(self, offset: int, digests: "array[int]") -> None:
        try:
            self._file.seek(offset)
            self._file.write(digests)
            self._file.flush()
        except OSError as error:
            raise _to_read_error(error) from None
