"""Which job an object belonged to. It may be gone, and then only events and generated names tell."""

from __future__ import annotations

import re
from functools import cached_property

import msgspec
import numpy as np
import pandas as pd

from gpuscope.core.objects import Obj
from gpuscope.core.refs import Ref
from gpuscope.core.wording import without_uid
from gpuscope.engine.case import Case
from gpuscope.engine.workloads import workload_kinds
from gpuscope.kubernetes.cluster import pods
from gpuscope.kubernetes.history.columns import among, distinct_rows, numbered, paths, text
from gpuscope.kubernetes.history.fields import fields_in
from gpuscope.kubernetes.history.statuses import GROUP_KINDS
from gpuscope.kubernetes.jobs import named_after
from gpuscope.kubernetes.workloads import naming
from gpuscope.kubernetes.workloads.owners import owners

_CREATIONS = ("SuccessfulCreate", "SuccessfulCreatePod", "SuccessfulDelete", "SuccessfulDeletePod")
_DEEPEST = 8


class _Metadata(msgspec.Struct, gc=False):
    uid: str | None = None


class _Identified(msgspec.Struct, gc=False):
    metadata: _Metadata | None = None


_decode_uid = msgspec.json.Decoder(_Identified).decode


def _uid(obj: Obj) -> str:
    """Without decoding the rest. Its owners' uids may come first in the text."""
    if isinstance(obj.content, dict):
        return str(obj.get("metadata", "uid", default=""))
    metadata = _decode_uid(obj.content).metadata
    return (metadata and metadata.uid) or ""


class JobNames:
    def __init__(self, case: Case, records: pd.DataFrame) -> None:
        self._case, self._records = case, records
        self._tops: dict[Ref, Ref] = {}
        self._child_names: dict[str, list[dict[str, str]]] = {"PodGroup": [naming.OPERATED_PODS]}
        for (_, name), kind in workload_kinds(case).items():
            self._child_names.setdefault(name, []).append(dict(kind.child_names))
        self._made_by = self._stated_owners()
        #: The kind of each object that may have named others after itself.
        self._kinds: dict[tuple[str | None, str], str] = {}
        self._find_possible_owners()

    def _stated_owners(self) -> dict[Ref, Ref]:
        """Controllers tell in events which objects they create and delete."""
        made_by = {}
        told = self._records[among(self._records["reason"], *_CREATIONS)]
        entries = (entry for system in self._case.systems for entry in system.entries if len(told))
        for entry in (entry for entry in entries if "child_kind" in entry.fields):
            found = fields_in(entry, told["message"])
            makers = told.loc[found.index, ["kind", "namespace", "object"]].to_numpy().tolist()
            for (kind, namespace, name), child in zip(makers, found["child"].tolist(), strict=True):
                maker = Ref(kind, namespace or None, name)
                made_by[Ref(entry.fields["child_kind"], maker.namespace, child)] = maker
        return made_by

    def _find_possible_owners(self) -> None:
        case, records = self._case, self._records
        kinds = [*self._child_names, *GROUP_KINDS]
        _, named = distinct_rows(records[among(records["kind"], *kinds)], ("kind", "namespace", "object"))
        refs = [Ref(kind, namespace or None, name) for kind, namespace, name in named]
        refs += [obj.ref for kind in dict.fromkeys(kinds) for obj in case.objects.of(kind)]
        refs += pods(case).pools.owners.meanings
        self._kinds = {ref[1:]: ref.kind for ref in refs if ref.kind not in (*GROUP_KINDS, "Node")}
        for group in (ref for ref in refs if ref.kind in GROUP_KINDS):
            holder = self.holder(group)
            self._kinds.setdefault(holder[1:], holder.kind)

    def holder(self, group: Ref) -> Ref:
        """What a Workload or a PodGroup was made for, by its name."""
        if group.kind == "Workload":
            return named_after(self._case, group) or group
        name = without_uid(group.name)
        if name != group.name and (owner := self.by_uid.get(group.name[len(name) + 1 :])):
            return owner
        if name == "podgroup":
            return group
        if name != group.name and name.startswith("pg-") and not self._is_a_name(group.namespace, name):
            name = name.removeprefix("pg-")
        return self.with_its_kind(group._replace(name=name))

    def with_its_kind(self, job: Ref) -> Ref:
        """Of a job that has the kind of its group."""
        return job._replace(kind=self._kinds.get(job[1:], job.kind))

    def _is_a_name(self, namespace: str | None, name: str) -> bool:
        """Some schedulers put `pg-` before a group's name, but a job's own name may start so too."""
        return (namespace, name) in self._kinds or any(pod.startswith(name) for pod in self._pods_like_groups)

    @cached_property
    def _pods_like_groups(self) -> list[str]:
        names = self._records["object"][among(self._records["kind"], "Pod")]
        return list(names[names.str.startswith("pg-")].unique())

    @cached_property
    def by_uid(self) -> dict[str, Ref]:
        records, objects = self._records, self._case.objects
        known = records.loc[records["uid"] != "", ["uid", "kind", "namespace", "object"]].drop_duplicates(
            "uid"
        )
        found = {uid: Ref(kind, space or None, name) for uid, kind, space, name in known.to_numpy().tolist()}
        for kind in ("Pod", *self._child_names, *GROUP_KINDS):
            found |= {_uid(obj): obj.ref for obj in objects.of(kind)}
        found.pop("", None)
        return found

    def top(self, ref: Ref) -> Ref:
        """What the user submitted, as far as the input shows it."""
        if ref not in self._tops:
            top = ref
            for _ in range(_DEEPEST):
                if (owner := self._owner(top)) in (None, top):
                    break
                top = owner or top
            self._tops[ref] = top
        return self._tops[ref]

    def _owner(self, ref: Ref) -> Ref | None:
        if obj := self._case.objects.get(ref):
            if obj.kind == "Pod" and obj.ref == ref:
                # From the index, so that the pod is not decoded.
                index = pods(self._case)
                at = int(index.owner[self._pod_positions[obj]])
                if at >= 0 or not obj.partial:
                    owner = index.pools.owners.meanings[at] if at >= 0 else None
                    return owner if owner and owner.kind != "Node" else None
            top = owners(self._case).top(ref)
            if top != obj.ref or not (obj.partial or ref.kind in GROUP_KINDS):
                return top
        if ref.kind in GROUP_KINDS:
            return self.holder(ref)
        return self._made_by.get(ref) or self._by_prefix(ref) or naming.owner_by_hash(ref)

    @cached_property
    def _pod_positions(self) -> dict[Obj, int]:
        objects = pods(self._case).objects
        return dict(zip(objects, range(len(objects)), strict=True))

    def _by_prefix(self, ref: Ref) -> Ref | None:
        for prefix, suffix in naming.prefixes(ref.name) if self._kinds else ():
            kind = self._kinds.get((ref.namespace, prefix), "")
            for patterns in self._child_names.get(kind, ()):
                if ref.kind in patterns and re.fullmatch(patterns[ref.kind], suffix):
                    return Ref(kind, ref.namespace, prefix)
        return None

    def added_to(self, records: pd.DataFrame) -> pd.DataFrame:
        """With `job`, `job_kind`, and `unit`: the path of what a scheduler holds back or lets go as one."""
        records = records.assign(job=records["object"], job_kind=records["kind"], unit=records["object"])
        may_be_owned = np.ones(len(records), bool)
        if not (self._kinds or self._made_by or self._case.objects.of("Pod")):
            is_hashed = records["object"].str.contains(f"-{naming.TEMPLATE_HASH}(?:-|$)").to_numpy(bool)
            may_be_owned = is_hashed | ~among(records["kind"], "Pod")
        if may_be_owned.any():
            numbers, named = distinct_rows(records[may_be_owned], ("kind", "namespace", "object"))
            refs = [Ref(kind, namespace or None, name) for kind, namespace, name in named]
            tops = list(map(self.top, refs))
            records.loc[may_be_owned, "job"] = text([top.name for top in tops]).take(numbers)
            records.loc[may_be_owned, "job_kind"] = text([top.kind for top in tops]).take(numbers)
            records.loc[may_be_owned, "unit"] = text(list(map(self.unit, refs))).take(numbers)
        unit = paths(records["namespace"], records["unit"])
        return records.assign(unit=unit, job_number=numbered(records["namespace"], records["job"]))

    def unit(self, ref: Ref) -> str:
        if ref.kind == "Workload":
            obj = self._case.objects.get(ref)
            chain = owners(self._case).chain(ref) if obj and not named_after(self._case, ref) else ()
            return chain[1].name if len(chain) > 1 else self.holder(ref).name
        if ref.kind == "PodGroup" and (holder := self.holder(ref)).kind == "Pod":
            return holder.name
        return ref.name
