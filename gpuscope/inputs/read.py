"""The ways in: paths, pasted text and dicts, each to a stream of documents."""

from __future__ import annotations

import io
import mimetypes
import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import tzinfo
from functools import partial
from typing import Any

from gpuscope.core.errors import Note
from gpuscope.inputs import limits
from gpuscope.inputs.commands import command_in
from gpuscope.inputs.documents import LogDocument, Piece, SnapshotDocument
from gpuscope.inputs.dumps.event_sheets import find_event_sheet, read_event_sheet
from gpuscope.inputs.encodings import NOT_TEXT, as_utf8, decode, first_invalid_line, has_mark, is_binary
from gpuscope.inputs.files import HEAD_BYTES, File, Source, cause_of, find_files, read_up_to
from gpuscope.inputs.logs.detect import (
    has_other_output,
    is_go_frame,
    is_log,
    is_log_line,
    is_short_ray_log,
    may_hold_records,
)
from gpuscope.inputs.objects import as_dict
from gpuscope.inputs.prefixes import without_prefixes
from gpuscope.inputs.shapes.allow_list import AllowList
from gpuscope.inputs.text.cut import cut_text
from gpuscope.inputs.text.loose import is_record, starts_data
from gpuscope.inputs.text.wrapped import starts_message
from gpuscope.inputs.values import Origin, read_items

__all__ = ["Source", "read_dicts", "read_file", "read_sources", "read_text"]

#: From this size on, a dump takes the fast paths, which know the line of each object but not of each field.
FAST_FROM = 256 * 1024
#: An event in a quoted string, one after Loki's labels, or one as Alloy writes it.
_SHIPPED_EVENT = r'involvedObject[\\"]"|\} +\{".{0,2000}involvedObject|objectAPIversion'
_BYTES_FOR_AN_EVENT = 8000
_YAML_LIST = rb"(?:(?:apiVersion|kind|metadata| {2}\w{1,40}):.{0,999}\n){0,9}items:\r?\n- "


def read_sources(
    sources: Iterable[Source], allowed: AllowList, zone: tzinfo | None = None
) -> Iterator[Piece]:
    """Paths, globs, folders, archives and open files. `zone` is for a table's times that name none."""
    for file in find_files(sources):
        if isinstance(file, Note):
            yield file
        else:
            yield from read_file(file, allowed, zone)


def read_text(text: str, source: str, allowed: AllowList) -> Iterator[Piece]:
    data = text.encode("utf-8", "replace")
    return read_file(File(source, partial(io.BytesIO, data), len(data), head=data[:HEAD_BYTES]), allowed)


def read_dicts(
    dicts: Iterable[Any], source: str, allowed: AllowList, list_kind: str | None = None
) -> Iterator[Piece]:
    """Objects as dicts or client models. One object, or one List, may stand in for the iterable."""
    whole = as_dict(dicts)
    items = [whole] if isinstance(whole, Mapping) else list(dicts)
    return read_items(items, Origin(source, None), allowed, list_kind=list_kind)


def read_file(file: File, allowed: AllowList, zone: tzinfo | None = None) -> Iterator[Piece]:
    if file.snapshot:
        yield SnapshotDocument(file.name, 1, file.open)
        return
    head = decode(file.head)
    if is_binary(head):
        # A screenshot beside the dump takes nothing away from it.
        is_picture = (mimetypes.guess_type(file.name)[0] or "").startswith(("image/", "application/pdf"))
        yield Note(NOT_TEXT, file.name, lost=not is_picture)
        return
    opener = as_utf8(file.open, file.head)
    is_short = len(file.head) < HEAD_BYTES
    if is_short and not head.strip():
        yield Note("It is empty.", file.name)
    elif not (find_event_sheet(head) or _ships_events(head)) and _is_one_log(head, is_short):
        yield LogDocument(file.name, 1, opener, file.size, file.path)
    else:
        if is_short_ray_log(head):
            yield LogDocument(file.name, 1, opener, file.size, file.path, also_text=True)
        yield from _read_whole(file, head, allowed, zone)


def _ships_events(head: str) -> bool:
    """Whether much of it is events, as an export of log lines holds them."""
    if "involvedObject" not in head and "objectAPIversion" not in head:
        return False
    return len(re.findall(_SHIPPED_EVENT, head)) * _BYTES_FOR_AN_EVENT >= len(head)


def _is_one_log(head: str, is_short: bool) -> bool:
    if starts_data(head):
        return False
    if may_hold_records(head) and not (is_short and has_other_output(head)):
        from gpuscope.inputs.logs.exports import find_export

        if find_export(head):
            return True
    return is_log(head) and not (is_short and _is_pasted(head))


def _is_pasted(log: str) -> bool:
    """Whether a short log needs the repairs of a paste: it is reformatted, or has other text around it."""
    lines = [line for line in log.splitlines() if line.strip()]
    if re.search(r"[\xa0\u2018\u2019\u201c\u2502]|^[>\s]|\r(?!\n)", log.lstrip("\r\n")):
        return True
    if lines != (bare := without_prefixes(lines)) and all(map(is_record, bare[:1])):
        return True
    others = [line for line in lines[:-1] if not line.startswith(("\t", " >")) and not is_log_line(line)]
    others = [line for line in others if not is_go_frame(line)]
    # A few stray lines are damage, which the log reader accounts for.
    has_more = len(others) > len(lines) / 20 or any(map(starts_message, others)) or "\napiVersion:" in log
    return has_more and (any(map(is_record, lines)) or is_short_ray_log(log))


def _read_whole(file: File, head: str, allowed: AllowList, zone: tzinfo | None) -> Iterator[Piece]:
    sheet = find_event_sheet(head)
    most = (
        limits.DUMP_BYTES if sheet or _ships_events(head) or _find_dump(head.encode()) else limits.TEXT_BYTES
    )
    if file.size > most:
        yield _too_large(file, most)
        return
    if file.compressed:
        data, error = read_up_to(file.open, min(most, file.size + max(file.allowance.bytes, 0)) + 1)
    else:
        data, error = read_up_to(file.open, most, whole=file.size)
    try:
        file.allowance.spend(max(len(data) - file.size, 0))
    except limits.LimitError as excess:
        yield Note(str(excess), file.name, lost=True)
        return
    if len(data) > most:
        yield _too_large(file, most)
        return
    if error:
        yield Note(
            f"{cause_of(error)} What came before was used.", file.name, data.count(b"\n") + 1, lost=True
        )
    if _ships_events(head):
        from gpuscope.inputs.dumps.shipped_events import split_off_events

        events, rest = split_off_events(decode(data), file.name, allowed, zone)
        if events:
            yield from events
            yield from read_text(rest, file.name, allowed) if rest.strip() else ()
            return
        if _is_one_log(head, len(data) < HEAD_BYTES):
            yield LogDocument(file.name, 1, as_utf8(file.open, file.head), file.size, file.path)
            return
    if len(data) >= FAST_FROM and has_mark(data):
        data = decode(data).encode()  # the fast paths work on UTF-8
    if len(data) >= FAST_FROM and (dump := _find_dump(data)):
        yield from _read_dump(data, dump, file.name, allowed)
        return
    text = decode(data)
    if invalid := first_invalid_line(text):
        yield Note("Some bytes are not valid UTF-8, and were replaced.", file.name, invalid)
    yield from (
        read_event_sheet(text, sheet, file.name, allowed, zone)
        if sheet
        else cut_text(text, file.name, allowed)
    )


def _too_large(file: File, most: int) -> Note:
    if most == limits.TEXT_BYTES:
        return limits.too_much_text(file.name)
    return Note(
        f"It is over {most // limits.MIB} MiB, and was skipped. Dump fewer kinds.", file.name, lost=True
    )


def _find_dump(data: bytes) -> re.Match[bytes] | None:
    """Where JSON or a YAML list starts, after at most a few lines such as a prompt."""
    json = rb"""\{\s{0,20}"|\[\s{0,20}\{"""
    return re.match(rb"((?:(?:\$ |#|---|kubectl ).{0,500}\n|\r?\n){0,9})(?:%b|%b)" % (json, _YAML_LIST), data)


def _read_dump(data: bytes, dump: re.Match[bytes], source: str, allowed: AllowList) -> Iterator[Piece]:
    from gpuscope.inputs.dumps.json_dump import read_json_dump
    from gpuscope.inputs.dumps.yaml_dump import read_yaml_dump

    above = dump[1].decode("utf-8", "replace").splitlines()
    command = next(filter(None, map(command_in, reversed(above))), None)
    origin = Origin(source, len(above) + 1, command)
    if data.startswith((b"{", b"["), dump.end(1)):
        return read_json_dump(data, dump.end(1), origin, allowed)
    start = len(dump[1].replace(b"\r\n", b"\n"))
    data = data.replace(b"\r\n", b"\n") if b"\r" in dump[0] else data
    return read_yaml_dump(data, start, origin, allowed)
