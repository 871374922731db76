"""What a what-if cannot tell about a workload that the input shows only by its pods or its events."""

from __future__ import annotations

from collections.abc import Iterator

from gpuscope.core.findings import GateCheck
from gpuscope.core.refs import Ref
from gpuscope.core.wording import kubectl
from gpuscope.engine.case import Case, original
from gpuscope.kubernetes.events import current_events
from gpuscope.kubernetes.jobs import subject_of
from gpuscope.kubernetes.statements.complaints import refuses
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
    for ref in dict.fromkeys(_kept_from_making_pods(first)):
        is_removed = owners(first).pods(ref) and not owners(case).pods(ref)
        if ref.name and _is_unlisted(first, ref) and not case.objects.get(ref) and not is_removed:
            yield _doubt(ref, "the pods that it has yet to create are not judged", ref.kind.lower(), ref.name)


def _kept_from_making_pods(case: Case) -> Iterator[Ref]:
    for event in current_events(case):
        if event.reason == "FailedCreate":
            yield subject_of(case, event.about)
        elif (
            event.about.kind in ("PodGroup", "Workload")
            and refuses(event)
            and _is_unlisted(case, event.about)
        ):
            job = subject_of(case, event.about)
            if not owners(case).pods(job):
                yield job


def _is_unlisted(case: Case, ref: Ref) -> bool:
    return case.objects.get(ref) is None and not case.facts.covers(ref.kind, ref.namespace)


def _doubt(ref: Ref, consequence: str, *wanted: str) -> GateCheck:
    command = kubectl("get", *wanted, "-o", "yaml", namespace=ref.namespace)
    reason = f"The input lacks {ref} as the cluster has it, so {consequence}."
    return GateCheck("admission", "unknown", ref, reason, next=[command])
