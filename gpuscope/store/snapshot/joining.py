"""Snapshots together with one another, or with other input."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

import pandas as pd

from gpuscope.core.coded import plain
from gpuscope.core.errors import InputError, Note
from gpuscope.core.facts import Facts, Listed
from gpuscope.core.log_tables import EPISODES, LOG_FILES
from gpuscope.core.objects import Obj, ObjectStore
from gpuscope.core.records import replace
from gpuscope.engine.case import Case
from gpuscope.engine.intake import Intake
from gpuscope.ingest.logs.lapses import with_lapses
from gpuscope.ingest.merge import merge
from gpuscope.inputs.documents import SnapshotDocument
from gpuscope.store.snapshot.history import lineage
from gpuscope.store.snapshot.reading import UnreadableError, read_snapshot
from gpuscope.systems.registry import systems

_EDITS_LEFT_OUT = "It is a what-if. Beside other input, only the state before its changes is used."
_PSEUDONYMS_COLLIDE = (
    "Two redacted snapshots cannot be loaded together: each gives the same pseudonyms to different things. "
    "Load them one at a time, or load the originals together and redact that."
)
_LOGS_APART = (
    "A snapshot of an earlier release holds too little of its logs to join them with other input: "
    "its episodes stand as they were. Load the log files together to join them."
)


def open_snapshots(documents: Sequence[SnapshotDocument], others: Facts, versions: Mapping[str, str]) -> Case:
    """`others` is what the rest of the input gave, which may be nothing but notes."""
    cases, notes = [], list(others.notes)
    for document in documents:
        try:
            cases.append((document.source, read_snapshot(document, versions)))
        except UnreadableError as error:
            notes.append(error.note)
    if not cases and not others.sources:
        raise InputError("\n".join(map(str, notes)), notes)
    if len(cases) == 1 and not others.sources:
        case = cases[0][1]
        case.notes.update(dict.fromkeys(notes))
        return case
    notes += [Note(_EDITS_LEFT_OUT, source) for source, case in cases if case.before]
    parts = [*(lineage(case)[0].facts for _, case in cases), replace(others, notes=tuple(notes))]
    return Case(_joined(parts, versions) if cases else parts[0], systems())


def with_more(case: Case, more: Case) -> Case:
    """Both inputs as one. Commands still reach the cluster that `case` was read from."""
    first = lineage(case)[0].facts
    facts = _joined([first, lineage(more)[0].facts], {})
    notes = [Note(_EDITS_LEFT_OUT)] if case.before or more.before else []
    facts = replace(
        facts,
        notes=(*facts.notes, *notes),
        namespace=first.namespace,
        served=first.served,
        kubectl_options=first.kubectl_options,
        context_namespace=first.context_namespace,
    )
    return Case(facts, systems())


def _joined(parts: Sequence[Facts], versions: Mapping[str, str]) -> Facts:
    """Merge the parts. The newest revision of an object wins, by the same rules as among files."""
    if sum(part.redacted for part in parts) > 1:
        raise InputError(_PSEUDONYMS_COLLIDE)
    parts = sorted(parts, key=lambda part: part.as_of.timestamp() if part.as_of else float("-inf"))
    intake = Intake(systems())
    parts = [_without_outdated(part, parts) for part in parts]
    for part in parts:
        _add_objects(part, intake)
        intake.notes += part.notes
        intake.versions |= part.versions
        intake.saw_time(part.as_of)
    has_old_episodes = any(len(part.testimony.get(EPISODES.name, ())) for part in parts)
    if has_old_episodes and sum(LOG_FILES.name in part.testimony for part in parts) > 1:
        intake.notes.append(Note(_LOGS_APART))
    facts = merge(intake, versions)
    superseded = [obj for part in (*parts, facts) for obj in part.objects.superseded]
    namespaces = {part.namespace for part in parts if part.sources}
    return replace(
        facts,
        objects=ObjectStore(facts.objects.by_kind, superseded),
        testimony=with_lapses({name: _table(name, parts) for part in parts for name in part.testimony}),
        redacted=any(part.redacted for part in parts),
        listed=frozenset(claim for part in parts for claim in _claims(part)),
        sources=tuple(dict.fromkeys(source for part in parts for source in part.sources)),
        namespace=namespaces.pop() if len(namespaces) == 1 else None,
    )


def _without_outdated(part: Facts, parts: Sequence[Facts]) -> Facts:
    later = [each.objects for each in parts if part.as_of and each.as_of and each.as_of > part.as_of]
    hooks = [system.outdated for system in systems() if system.outdated]
    gone = [obj for outdated in hooks for objects in later for obj in outdated(part.objects, objects)]
    return replace(part, objects=part.objects.changed(removed=gone)) if gone else part


def _claims(facts: Facts) -> set[Listed]:
    if not facts.whole_cluster:
        return set(facts.listed)
    kinds = {(kind.group, kind.kind) for system in systems() for kind in system.kinds}
    kinds |= {(obj.group, obj.kind) for obj in facts.objects}
    return {*facts.listed, *(Listed(group, kind) for group, kind in kinds if kind not in facts.unlisted)}


def _add_objects(facts: Facts, intake: Intake) -> None:
    """A batch for each source. A listing is credited to the source with most of its objects."""
    by_source: dict[str, list[Obj]] = {}
    listed: dict[str, Counter[str]] = {}
    for obj in facts.objects:
        by_source.setdefault(obj.source, []).append(obj)
        if not (obj.partial or obj.proposal):
            for key in ("", obj.kind, f"{obj.kind}/{obj.namespace}"):
                listed.setdefault(key, Counter())[obj.source] += 1
    claims: dict[str, list[Listed]] = {}
    for claim in _claims(facts):
        counts = listed.get(f"{claim.kind}/{claim.namespace}" if claim.namespace else claim.kind)
        for source, _ in (counts or listed.get("", Counter())).most_common(1):
            claims.setdefault(source, []).append(claim)
    for source, objects in by_source.items():
        intake.add_objects(sorted(objects, key=lambda obj: obj.partial), claims.get(source, ()))


def _table(name: str, parts: Sequence[Facts]) -> pd.DataFrame:
    frames = [part.testimony[name] for part in parts if name in part.testimony]
    if len(frames) == 1 or any(name in system.stored.momentary_tables for system in systems()):
        return frames[-1]
    # A file that is given beside its own snapshot counts once, under whatever name.
    rows = pd.concat(map(plain, frames), keys=range(len(frames)), names=["part", "row"])
    alike = rows.groupby([column for column in rows if column != "source"], dropna=False).ngroup()
    part = pd.Series(rows.index.get_level_values("part"), rows.index)
    return rows[part == part.groupby(alike).transform("min")].reset_index(drop=True)
