"""Read one log as blocks of records, in bounded memory."""

from __future__ import annotations

import codecs
import copy
import io
import re
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from itertools import chain, islice
from typing import IO

import numpy as np
import pyarrow as pa

from gpuscope.inputs import limits
from gpuscope.inputs.compression import STORED_STEP, Decompressed
from gpuscope.inputs.documents import LogDocument
from gpuscope.inputs.files import HEAD_BYTES, damage_errors
from gpuscope.inputs.logs import entries, exports
from gpuscope.inputs.logs.ahead import one_ahead
from gpuscope.inputs.logs.clock import NO_TIME, Clock
from gpuscope.inputs.logs.json_exports import BrokenJsonError, json_entries
from gpuscope.inputs.logs.lines import KLOG_STAMP, starts_record
from gpuscope.inputs.logs.records import Records, from_bytes, from_entries
from gpuscope.inputs.logs.spans import PADDING, Bytes, count_of
from gpuscope.inputs.logs.wrappers import UNREADABLE, Numbered, Unwrapped

BLOCK_SIZE = 1 << 23
HEAD_SIZE = HEAD_BYTES

_LONGEST_RECORD = 1 << 20
_MOST_LINES_OF_RECORD = 20_000
#: A decompressor that fails may lose the whole of one read.
_MOST_AT_ONCE = 1 << 19
_EXPORT_BATCH = 20_000
_PEEK_BATCH = 100
_SAMPLE_LINES = 60
_KLOG_STAMP, _STAMP_WITHIN = re.compile(KLOG_STAMP), 21


class OutOfOrderError(Exception):
    """An export that starts in order goes back in time. Read it again, with `sort`."""


def _last_record_start(data: Bytes, size: int) -> int:
    """Where to cut so that no record is split, or 0 to read on."""
    for reach in (1 << 12, _LONGEST_RECORD):
        lines = data[max(0, size - reach) : size].tobytes().split(b"\n")
        at = last_line = size - len(lines[-1])
        for line in islice(reversed(lines[1:-1]), _MOST_LINES_OF_RECORD):
            at -= len(line) + 1
            if starts_record(Unwrapped(line.decode(errors="replace"))):
                return at
    return last_line if size > _LONGEST_RECORD and len(lines) > 1 else 0


def _last_row_start(data: Bytes, size: int) -> int:
    """The same for a table, in which a line break between quotes ends no row."""
    at, quotes = size, count_of('"', data[:size])
    for reach in (1 << 12, _LONGEST_RECORD):
        for line in reversed(data[max(0, size - reach) : at].tobytes().splitlines(keepends=True)[1:]):
            at, quotes = at - len(line), quotes - line.count(b'"')
            if quotes % 2 == 0:
                return at
    return _last_record_start(data, size) if size > _LONGEST_RECORD else 0


def _reversed(block: Records) -> Records:
    """Oldest first. Lines without a time, such as a title, get the latest, so that the log ends with one."""
    block.time[block.time == NO_TIME] = block.time.max(initial=NO_TIME)
    return block.take(slice(None, None, -1))


class LogStream:
    """Its blocks come oldest first. A damaged file gives what came before, and sets `error`."""

    def __init__(
        self, document: LogDocument, clock: Clock, block_size: int | None = None, *, sort: bool = False
    ) -> None:
        self._sort = sort
        self.document = document
        self.clock = clock
        self.error: str | None = None
        #: Bytes so far, as they are stored.
        self.position = 0
        #: Whether it may yet raise `OutOfOrderError`.
        self.may_be_unsorted = False
        self._expanded = 0
        self._block_size = block_size or BLOCK_SIZE
        #: Only its first records are wanted.
        self._is_peek = block_size == HEAD_SIZE
        self._lines = 0
        self._cut_line = False

    def blocks(self) -> Generator[Records]:
        with self._open() as stream:
            head = self._read(stream, HEAD_SIZE)
            text = head.tobytes().decode(errors="replace")
            if export := exports.find_export(text):
                # The thread that reads ahead must stop before the stream is closed.
                with closing(self._entries(export, stream, head)) as tables:
                    yield from self._from_export(self._oldest_first(export, tables))
            else:
                yield from self._from_log(text, stream, head)
        if self._cut_line:
            yield from_entries(entries.as_table([(self._lines + 1, 1, UNREADABLE)]), self.clock)

    def _open(self) -> IO[bytes]:
        try:
            return self.document.open()
        except damage_errors() as error:
            self.error = str(error)
            return io.BytesIO()

    def _is_newest_first(self, sample: list[Numbered]) -> bool:
        """Whether the times mostly go backwards, as search tools show a log."""
        stamps = [line.text[:_STAMP_WITHIN] for _, _, line in sample]
        if all(map(_KLOG_STAMP.match, stamps)) and sorted(stamps, key=lambda stamp: stamp[1:]) == stamps:
            return False
        steps = np.diff(from_entries(entries.as_table(sample), copy.copy(self.clock)).time)
        return bool((steps < 0).sum() > max(3, 4 * (steps > 0).sum()))

    def _from_log(self, text: str, stream: IO[bytes], head: Bytes) -> Iterator[Records]:
        chunks = self._chunks(stream, head)
        filled = filter(None, text.split("\n")[:-1])
        sample = [(n, 1, Unwrapped(line)) for n, line in enumerate(islice(filled, _SAMPLE_LINES))]
        with closing(chunks):
            blocks = self._from_chunks(chunks)
            if self._is_newest_first(sample):
                blocks = map(_reversed, reversed(list(blocks)))
            yield from blocks

    def _oldest_first(self, export: exports.Export, tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
        """An export that is in order is streamed. Any other is held, to be sorted."""
        newest_first = self._is_newest_first(export.sample)
        starts_in_order = entries.is_in_order(entries.times(entries.as_table(export.sample)))
        if self._sort or newest_first or not starts_in_order:
            yield from entries.oldest_first(tables, _EXPORT_BATCH, newest_first=newest_first)
            return
        last, self.may_be_unsorted = 0, True
        for table in tables:
            times = entries.times(table, last)
            # Loki's streams, or pages that were joined, are each in order.
            if not (entries.is_in_order(times) or self._is_peek):
                raise OutOfOrderError
            last = times[-1]
            yield table

    def _entries(self, export: exports.Export, stream: IO[bytes], head: Bytes) -> Generator[pa.Table]:
        if export.table:
            chunks = self._chunks(stream, head, _last_row_start)
            tables = entries.csv_tables((data[:size] for data, size in chunks), export.table)
            yield from tables if self._is_peek else one_ahead(tables)
            return
        found = self._json_entries(stream, head)
        while batch := list(islice(found, _PEEK_BATCH if self._is_peek else _EXPORT_BATCH)):
            yield entries.as_table(batch)

    def _json_entries(self, stream: IO[bytes], head: Bytes) -> Iterator[Numbered]:
        rest = iter(lambda: self._read(stream, _MOST_AT_ONCE).tobytes(), b"")
        try:
            yield from json_entries(codecs.iterdecode(chain([head.tobytes()], rest), "utf-8", "replace"))
        except BrokenJsonError as error:
            self.error = str(error)

    def _from_chunks(self, chunks: Iterator[tuple[Bytes, int]]) -> Iterator[Records]:
        for data, size in chunks:
            block = from_bytes(data, size, self._lines + 1, self.clock)
            self._lines += block.lines
            yield block

    def _from_export(self, tables: Iterator[pa.Table]) -> Iterator[Records]:
        for table in entries.whole_records(tables):
            block = from_entries(table, self.clock)
            self._lines += block.lines
            yield block

    def _read(self, stream: IO[bytes], size: int) -> Bytes:
        space = np.empty(size, np.uint8)
        return space[: self._fill(stream, space)]

    def _fill(self, stream: IO[bytes], space: Bytes) -> int:
        # One raw read at a time: a buffered read that fails loses all that it had gathered.
        read = getattr(stream, "readinto1", None) or stream.readinto  # type: ignore[attr-defined]
        raw = getattr(stream, "raw", None)
        filled, step = 0, len(space) if isinstance(raw, io.FileIO) else _MOST_AT_ONCE
        try:
            while self.error is None and filled < len(space):
                if not (count := read(space[filled : filled + step].data)):
                    break
                filled += count
                self._advance(raw.taken if isinstance(raw, Decompressed) else self.position + count, count)
        except damage_errors() as error:
            self.error = str(error) or type(error).__name__
        return filled

    def _advance(self, position: int, count: int) -> None:
        self._expanded = count + (self._expanded if position == self.position else 0)
        self.position = position
        if self._expanded > limits.LOG_EXPANSION_RATIO * STORED_STEP and self._expanded > count:
            self.error = f"it expands to more than {limits.LOG_EXPANSION_RATIO} times its size"

    def _chunks(
        self, stream: IO[bytes], carried: Bytes, find_cut: Callable[[Bytes, int], int] = _last_record_start
    ) -> Generator[tuple[Bytes, int]]:
        """Buffers with padding, and how many of their bytes are whole records."""
        while True:
            wanted = max(self._block_size, len(carried))
            data = np.empty(len(carried) + wanted + PADDING, np.uint8)
            data[: len(carried)] = carried
            got = self._fill(stream, data[len(carried) : -PADDING])
            size = len(carried) + got
            data[size : size + PADDING] = 0
            if got < wanted:
                break
            cut = find_cut(data, size)
            if not cut and size > limits.LINE_CHARACTERS:
                cut = data[:size].tobytes().rfind(b"\n") + 1
            if cut:
                yield data, cut
            too_long = size - cut > limits.LINE_CHARACTERS
            carried = np.frombuffer(UNREADABLE.text.encode(), np.uint8) if too_long else data[cut:size]
        if size and data[size - 1] != ord("\n"):
            self._cut_line = self.error is not None
            data[size] = ord("\n")
            size = data[:size].tobytes().rfind(b"\n") + 1 if self._cut_line else size + 1
        if size:
            yield data, size
