"""Read manifests for a check, and validate each workload before it is stripped and repaired."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from gpuscope.changes.manifests import (
    GeneratedNames,
    Manifest,
    are_sources,
    as_submitted,
    is_text,
    items_of,
    submitted_kinds,
)
from gpuscope.core.errors import InputError, Note
from gpuscope.core.facts import Facts
from gpuscope.core.objects import Obj, ObjectStore
from gpuscope.core.records import replace
from gpuscope.core.versions import parse_version
from gpuscope.engine.case import Case
from gpuscope.engine.system import allow_list_of
from gpuscope.inputs.documents import ObjectsDocument, Piece
from gpuscope.inputs.manifests import (
    Written,
    is_kustomized,
    written_in_dicts,
    written_in_sources,
    written_in_text,
)
from gpuscope.inputs.values import read_value
from gpuscope.kubernetes.submission.api_types import meant_type
from gpuscope.kubernetes.submission.field_errors import UNLESS_PATCHED, FieldError
from gpuscope.kubernetes.submission.review import review
from gpuscope.store.opening import Versions, open_pieces
from gpuscope.systems.registry import systems

_IS_A_DUMP = "It lists nodes, so it is no manifest. Give a dump with --against (in Python, against=)."


class Drafts:
    """`case` holds the objects as `kubectl apply -n NAMESPACE` would send them, with kinds spelt right."""

    def __init__(self, manifest: Manifest, namespace: str, versions: Versions, cluster: Case | None) -> None:
        self._empty, self._namespace = Case(Facts(), systems()), namespace
        known = {**(cluster.facts.versions if cluster else {}), **(versions or {})}
        release = parse_version(known.get("kubernetes"))
        self._minor = release.minor if release else None
        self._field_errors: dict[object, list[FieldError]] = {}
        self._places: dict[object, int] = {}
        self._names = GeneratedNames()
        self._holds_data = False
        pieces = list(self._pieces(_read(manifest)))
        try:
            facts = open_pieces(pieces, versions).case.facts
        except InputError as error:
            notes = tuple(piece for piece in pieces if isinstance(piece, Note))
            if any(note.lost for note in notes):
                raise InputError("\n".join(map(str, notes)), notes) from None
            # A commit may change only a ConfigMap, and that is no fault.
            if not (self._holds_data and error.notes):
                raise
            facts = Facts(notes=tuple(map(Note, error.notes)))
        if not (len(facts.objects) or self._holds_data):
            raise InputError("The input holds no manifest.", facts.notes)
        if cluster is None and (nodes := facts.objects.of("Node")):
            raise InputError(str(Note(_IS_A_DUMP, nodes[0].source)))
        store = ObjectStore.from_objects(map(self._submitted, facts.objects), facts.objects.superseded)
        self.case = Case(replace(facts, objects=store, listed=frozenset(), testimony={}), systems())

    def field_errors(self, workload: Obj) -> list[FieldError]:
        return self._field_errors.get(_identity(workload), [])

    def place(self, obj: Obj) -> tuple[str, int, int]:
        """Its turn. Dicts, and the items of a list on one line, have no line of their own."""
        return obj.source, obj.line or 0, self._places.get(_identity(obj), 0)

    def _submitted(self, obj: Obj) -> Obj:
        return as_submitted(self._empty, obj, self._namespace)

    def _pieces(self, found: Iterable[Written | Piece]) -> Iterator[Piece]:
        for item in found:
            if isinstance(item, Written):
                yield from self._of_written(item)
            elif isinstance(item, ObjectsDocument):
                objects = [self._taken(obj, None if obj.partial else obj.body) for obj in item.objects]
                yield replace(item, objects=objects)
            else:
                yield item

    def _of_written(self, written: Written) -> Iterator[Piece]:
        value, origin = written
        self._holds_data |= isinstance(value, Mapping | list)
        meant = meant_type(value, submitted_kinds(self._empty)) if isinstance(value, Mapping) else None
        if meant and not meant.heading.items() <= value.items():
            value, origin = {**value, **meant.heading}, replace(origin, text=None)
        for piece in read_value(value, origin, allow_list_of(systems())):
            if isinstance(piece, ObjectsDocument):
                yield replace(piece, objects=[self._taken(obj, written.value) for obj in piece.objects])
            elif not (meant and isinstance(piece, Note) and piece.converted):
                yield piece

    def _taken(self, obj: Obj, written: Mapping[Any, Any] | None) -> Obj:
        obj = self._names.numbered(self._submitted(obj))
        self._places.setdefault(_identity(obj), len(self._places))
        is_workload = (obj.group, obj.kind) in submitted_kinds(self._empty) and obj.in_kubernetes
        if written is not None and is_workload:
            found = review(self._empty, obj, written, self._minor)
            if any(error.is_omission for error in found) and is_kustomized(obj.source):
                found = [
                    error._replace(unless=UNLESS_PATCHED) if error.is_omission else error for error in found
                ]
            self._field_errors[_identity(obj)] = found
        return obj


def _identity(obj: Obj) -> object:
    return obj.group, obj.ref, obj.source, obj.line


def _read(manifest: Any) -> Iterator[Written | Piece]:
    if is_text(manifest):
        return written_in_text(manifest, "<paste>", allow_list_of(systems()))
    items = items_of(manifest)
    if are_sources(items):
        return written_in_sources(items, allow_list_of(systems()))
    return written_in_dicts(items, "<objects>")
