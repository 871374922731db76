"""What a what-if cannot tell about a workload that the input shows only by its pods or its events."""

from __future__ import annotations

from collections.abc import Iterator

from gpuscope.core.findings import GateCheck
from gpuscope.core.refs import Ref
from gpuscope.core.wording import kubectl
from gpuscope.engine.case import Case, original
from gpuscope.kubernetes.events import current_events
from gpuscope.kubernetes.jobs import subject_of
from gpuscope.kubernetes.workloads.owners import owners


def unlisted_workloads(case: Case) -> Iterator[GateCheck]:
    if not case.facts.hypothetical:
        return
    first = original(case)
    for ref in (obj.ref for obj in case.objects.of("Deployment") if obj.proposal):
        if _is_unlisted(first, ref) and case.concerns([ref]) and owners(first).pods(ref):
            yield _doubt(ref, "its update is not judged", "deployments,replicasets")
    if not (case.whole or case).concerns(()):  # a trial or a check, which has the job's own objects
        return
    refused = (each.about for each in current_events(first) if each.reason == "FailedCreate")
    for ref in dict.fromkeys(subject_of(first, about) for about in refused):
        is_removed = owners(first).pods(ref) and not owners(case).pods(ref)
        if ref.name and _is_unlisted(case, ref) and not is_removed:
            yield _doubt(ref, "the pods that it could not create are not judged", ref.kind.lower(), ref.name)


def _is_unlisted(case: Case, ref: Ref) -> bool:
    return case.objects.get(ref) is None and not case.facts.covers(ref.kind, ref.namespace)


def _doubt(ref: Ref, consequence: str, *wanted: str) -> GateCheck:
    command = kubectl("get", *wanted, "-o", "yaml", namespace=ref.namespace)
    reason = f"The input lacks {ref} as the cluster has it, so {consequence}."
    return GateCheck("admission", "unknown", ref, reason, next=[command])
