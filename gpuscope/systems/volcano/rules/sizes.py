"""A Job whose minimums exceed its replicas, which Volcano's webhook refuses."""

from __future__ import annotations

from collections.abc import Iterator

from gpuscope.core.findings import Finding
from gpuscope.systems.common.case import Case, original
from gpuscope.systems.kube.workloads.fields import number
from gpuscope.systems.volcano import names
from gpuscope.systems.volcano.model import jobs
from gpuscope.systems.volcano.model.groups import Group
from gpuscope.systems.volcano.testimony import Said


def impossible_minimum(case: Case, group: Group, said: Said) -> Iterator[Finding]:
    job = group.job
    if job is None or job.partial or not (lowered := jobs.possible_minimums(job)):
        return
    # A Job that the cluster has taken as it is met no webhook.
    before = original(case).objects.get(job.ref, names.BATCH)
    has_pods = any(pods.members for pods in group.waiting)
    submitted = not job.proposal or group.exists or has_pods or said.events or said.lines
    if submitted and before is not None and jobs.possible_minimums(before):
        return
    path, most = next(iter(lowered.items()))
    whose = f"Task {job.get(*path[:-1], 'name', default=path[2])} of {job.name}" if path[2:] else job.name
    yield Finding(
        "invalid-request",
        "blocker",
        "computed",
        group.subject,
        f"{whose} has minAvailable {job.get(*path)} and replicas {most}, which Volcano's webhook refuses.",
        numbers={"requested": number(job.body, *path), "limit": most},
        evidence=[job.evidence(*path)],
        affected=group.affected,
        focus=group.focus(),
    )
