"""Jobs that have Kueue's quota, or would get it, and still do not run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gpuscope.core.findings import GateCheck
from gpuscope.core.objects import Json, Obj
from gpuscope.core.reasons import Focus, Reason, Remark
from gpuscope.core.records import replace
from gpuscope.core.refs import Ref
from gpuscope.core.wording import kubectl
from gpuscope.engine.case import Case, derived
from gpuscope.engine.cycle import schedule
from gpuscope.kubernetes.cycle import fit_together, new_state, waiting_jobs
from gpuscope.kubernetes.events import current_events
from gpuscope.kubernetes.fit import fit
from gpuscope.kubernetes.jobs import job_focus, pod_sets_of
from gpuscope.kubernetes.nodegate.podset_fit import PodSetFit
from gpuscope.kubernetes.pod_rules import count_copies
from gpuscope.kubernetes.podsets import PodSet
from gpuscope.kubernetes.waiting import to_judge
from gpuscope.kubernetes.workloads.fields import condition, mapping, records
from gpuscope.systems.kueue.flavors import node_labels
from gpuscope.systems.kueue.requests import KueueRequest, request_by_job, request_by_pods, requests_to_judge
from gpuscope.systems.kueue.workloads import ADMISSION_GATE, GROUP, admitted_by, has_quota, live_workloads

_GET_LOG = kubectl("logs", "deployment/kueue-controller-manager", namespace="kueue-system")


def jobs_with_quota(case: Case) -> Iterator[Reason | GateCheck]:
    asked_about = {pods.subject for pods in to_judge(case)}
    for job, workloads in _with_any_quota(case).items():
        if job not in asked_about and not case.concerns([job, *(workload.ref for workload in workloads)]):
            continue
        holding = list(filter(has_quota, workloads))
        checking = [reason for workload in holding for reason in _unfinished_checks(case, job, workload)]
        yield from checking
        yield from _drained(case, job, holding[0])
        if job not in request_by_job(case) and not checking and pod_sets_of(case, job):
            yield from _admitted(case, job, holding[0])


@derived(of=live_workloads)
def _with_any_quota(case: Case) -> dict[Ref, list[Obj]]:
    return {job: own for job, own in live_workloads(case).items() if any(map(has_quota, own))}


def _focus(case: Case, job: Ref, workload: Obj) -> Focus:
    return replace(job_focus(case, job, "kueue", [workload.ref]), queue=admitted_by(workload))


def _unfinished_checks(case: Case, job: Ref, workload: Obj) -> Iterator[Reason]:
    path = ("status", "admissionChecks")
    checks = [check for check in records(workload.body, *path) if check.get("state") != "Ready"]
    if not checks or condition(workload.body, "Admitted"):
        return
    told = [check for check in checks if check.get("message")]
    yield Reason(
        "queue-waiting",
        "admission-check",
        job,
        fields={"checks": [f"{check.get('name')} ({check.get('state', 'Pending')})" for check in checks]},
        remarks=[
            Remark("kueue.check-says", check=each.get("name"), message=each["message"]) for each in told
        ],
        evidence=[workload.evidence(*path)],
        focus=_focus(case, job, workload),
    )


def _drained(case: Case, job: Ref, workload: Obj) -> Iterator[Reason]:
    local = Ref("LocalQueue", workload.namespace, str(workload.get("spec", "queueName")))
    for ref in (local, Ref("ClusterQueue", None, admitted_by(workload) or "")):
        queue = case.objects.get(ref, GROUP)
        if queue and queue.get("spec", "stopPolicy") == "HoldAndDrain":
            yield Reason(
                "queue-inactive",
                "stop-policy",
                job,
                fields={
                    "stopped": [queue],
                    "kind": queue.kind,
                    "queue": queue.name,
                    "policy": "HoldAndDrain",
                },
                remarks=[Remark("kueue.drains")],
                evidence=[queue.evidence("spec", "stopPolicy")],
                focus=_focus(case, job, workload),
            )


def _admitted(case: Case, job: Ref, workload: Obj) -> Iterator[Reason | GateCheck]:
    focus, sets = _focus(case, job, workload), pod_sets_of(case, job)
    admitter = f"ClusterQueue {focus.queue}" if focus.queue else "Kueue"
    yield GateCheck("queue", "passed", job, f"{admitter} admitted it.", focus.related)
    yield from _left_suspended(case, sets, "still-suspended", admitter=admitter)
    yield from _left_gated(case, sets, admitter)
    if stuck := sum(pods.count for pods in sets if pods.members and _has_no_node(case, pods)):
        yield Reason(
            "quota-held-idle",
            "admitted-without-nodes",
            job,
            fields={"admitter": admitter, "stuck": stuck},
            remarks=[Remark("kueue.ignores-nodes")],
            severity="warning",
            evidence=[workload.evidence("status", "admission")],
            affected=stuck,
            focus=focus,
        )


def _has_no_node(case: Case, pods: PodSet) -> bool:
    reasons = (reason for said in current_events(case, pods.related) for reason in said.reasons)
    if any(reason.counts_nodes for reason in reasons):
        return True
    return case.facts.covers("Node") and not fit(case, pods.pod, partial=pods.partial).possible.any()


def _left_suspended(
    case: Case, sets: Sequence[PodSet], rule: str, **fields: str
) -> Iterator[Reason | GateCheck]:
    """For a job in the cluster that nothing in Kueue's quota holds back."""
    pods = next((pods for pods in sets if pods.suspended and not pods.editable.proposal), None)
    if pods is None or case.facts.hypothetical:
        return
    yield Reason(
        "queue-waiting",
        rule,
        pods.subject,
        fields=fields,
        remarks=[Remark("kueue.controller-at-fault")],
        severity="warning",
        evidence=[pods.editable.evidence()],
        next=[_GET_LOG],
        focus=job_focus(case, pods.subject, "kueue"),
    )
    yield GateCheck(
        "queue", "unknown", pods.subject, "Kueue has not released it yet.", pods.related, [_GET_LOG]
    )


def _left_gated(case: Case, sets: Sequence[PodSet], admitter: str) -> Iterator[Reason | GateCheck]:
    """For an admitted job. A gate of another program has a finding of its own."""
    if case.facts.hypothetical:
        return
    for pods in sets:
        gates = {str(gate.get("name")) for gate in records(pods.pod, "spec", "schedulingGates")}
        said = (each for each in current_events(case, pods.related) if each.reason == "SchedulingGated")
        if pods.members and (gates <= {ADMISSION_GATE} if gates else any(said)):
            yield Reason(
                "scheduling-gated",
                "admitted-and-gated",
                pods.subject,
                fields={"admitter": admitter, "is_unnamed": not gates},
                remarks=[Remark("kueue.gate-stays")],
                basis="inferred",
                severity="warning",
                evidence=[pods.members[0].evidence()],
                next=[_GET_LOG],
                focus=job_focus(case, pods.subject, "kueue"),
            )
            yield GateCheck(
                "queue", "unknown", pods.subject, "Its pods are still gated.", pods.related, [_GET_LOG]
            )
            return


def jobs_with_room(case: Case) -> Iterator[Reason | GateCheck]:
    for request in requests_to_judge(case):
        if request.assignment.shortfalls or request.route.is_guess:
            continue
        if case.facts.covers("Node"):
            for pods in request.pending.pods:
                yield from _pinned_to_its_flavor(case, pods, request)
        if request.gaps or request.obstacles:
            continue
        if not request.pending.pods and case.objects.of("Node"):
            yield from _without_its_job(case, request)
        if request.fewer_pods(request.assignment):
            yield from _admitted_in_part(case, request)
        if request.pending.workload is None and case.facts.covers("Workload", request.route.namespace, GROUP):
            yield from _left_suspended(case, request.pending.pods, "no-workload")


def _without_its_job(case: Case, request: KueueRequest) -> Iterator[GateCheck]:
    """The node gate sees no pods of a Workload whose job the input lacks."""
    for each in request.pending.pod_sets:
        pod = {"metadata": {"namespace": request.job.namespace}, "spec": each.spec}
        if count_copies(fit(case, pod), each.replicas) < each.replicas:
            job = request.job
            command = kubectl("get", job.kind.lower(), job.name, "-o", "yaml", namespace=job.namespace)
            reason = (
                f"The nodes are not seen to have room for {job.name}, which the input has only as a Workload."
            )
            yield GateCheck("node", "unknown", job, reason, request.pending.refs, [command])
            return


def _admitted_in_part(case: Case, request: KueueRequest) -> Iterator[GateCheck]:
    related = job_focus(case, request.job, "kueue", request.related).related
    admitted, asked = sum(request.assignment.counts), sum(need.replicas for need in request.needs)
    reason = f"Its queue admits it with {admitted} of its {asked} pods, as its minimum allows."
    yield GateCheck("queue", "passed", request.job, reason, related)
    # The node gate judges all the pods, and Kueue will release only some.
    pod_fits = [PodSetFit(case, pods) for pods in request.pending.pods]
    if fit_together(pod_fits) or not all(pod_fit.fit.possible.any() for pod_fit in pod_fits):
        return
    if schedule(new_state(case), waiting_jobs(case)[request.job].workload_at_best).starts:
        reason = f"The nodes have room for the {admitted} pods that Kueue admits, though not for all."
        yield GateCheck("node", "unknown", request.job, reason, related, may_admit=True)


def _flavors_to_come(case: Case, pods: PodSet) -> list[Obj]:
    """The flavors that Kueue would give to pods that it has not admitted yet."""
    request = request_by_pods(case).get(pods) if case.objects.of("ResourceFlavor") else None
    return request.flavors[pods] if request else []


def added_tolerations(case: Case, pods: PodSet) -> list[Json]:
    flavors = _flavors_to_come(case, pods)
    return [toleration for flavor in flavors for toleration in records(flavor.body, "spec", "tolerations")]


def _pinned_to_its_flavor(case: Case, pods: PodSet, request: KueueRequest) -> Iterator[Reason]:
    """The node gate judges a job by its own selectors. Kueue will also pin it to its flavor's nodes."""
    flavors = _flavors_to_come(case, pods)
    labels = node_labels(flavors)
    if not labels:
        return
    spec = mapping(pods.pod, "spec")
    spec = spec | {"tolerations": [*records(spec, "tolerations"), *added_tolerations(case, pods)]}
    pinned = fit(case, pods.pod | {"spec": spec | {"nodeSelector": mapping(spec, "nodeSelector") | labels}})
    # Each replica may get another flavor, and a job that is admitted in part needs fewer.
    is_whole = request.pending.copies == 1 and not request.fewer_pods(request.assignment)
    wanted = pods.count if is_whole else 1
    room = count_copies(pinned, wanted, upper_bound=True)
    if room >= wanted:
        return
    anywhere = count_copies(fit(case, pods.pod | {"spec": spec}), wanted, upper_bound=True)
    if anywhere < (wanted if room else 1):  # the node gate says so itself
        return
    matching = int((~pinned.failed("NodeAffinity")).sum())
    fields = {
        "flavors": [flavor.name for flavor in flavors],
        "nodes": matching,
        "room": room,
        "wanted": wanted,
    }
    yield Reason(
        "insufficient-resource" if room else "node-affinity",
        "flavor-too-small" if room else "flavor-nodes-refuse" if matching else "flavor-without-nodes",
        pods.subject,
        fields=fields,
        remarks=[] if room else [Remark("kueue.scheduler-would-say", message=pinned.message or "")],
        evidence=[flavor.evidence("spec", "nodeLabels") for flavor in flavors],
        affected=pods.count,
        focus=pods.focus("kueue"),
    )
