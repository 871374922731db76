"""For pods that nothing is seen to refuse: whether they pass admission, or the input cannot tell."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from gpuscope.core.findings import GateCheck
from gpuscope.core.quantities import to_natural
from gpuscope.core.reasons import Reason, Remark
from gpuscope.core.refs import Ref
from gpuscope.core.resources import gpus_first, is_gpu
from gpuscope.core.wording import amount_of, kubectl, listed
from gpuscope.engine.case import Case, derived, original
from gpuscope.engine.quotas import cell_of
from gpuscope.engine.workloads import kind_of
from gpuscope.kubernetes.admission.charges import ONE, pod_charge
from gpuscope.kubernetes.admission.defaults import implied_namespace
from gpuscope.kubernetes.admission.model import (
    applying_quotas,
    faces_admission,
    pods_to_create,
    refused_pods,
    roles_of,
)
from gpuscope.kubernetes.admission.quota_requests import charge_to, quota_requests
from gpuscope.kubernetes.admission.quotas import quota_named
from gpuscope.kubernetes.admission.references import unseen
from gpuscope.kubernetes.admission.refusals import about_pods, cause_of
from gpuscope.kubernetes.admission.reports import reported_refusals
from gpuscope.kubernetes.admission.volume_charges import charge_of, submitted_claims
from gpuscope.kubernetes.events import current_events
from gpuscope.kubernetes.jobs import if_submitted, pod_sets_of
from gpuscope.kubernetes.podsets import PodSet
from gpuscope.kubernetes.requests import host_ports, pod_requests
from gpuscope.kubernetes.submission.api_types import BUILT_IN
from gpuscope.kubernetes.waiting import to_judge, waiting
from gpuscope.kubernetes.workloads.fields import mapping, records
from gpuscope.kubernetes.workloads.owners import owners
from gpuscope.kubernetes.workloads.roles import roles
from gpuscope.messages.leads import LEADS

#: The kinds that set a namespace's policy, and the code of a refusal by each.
_POLICY_KINDS = {"ResourceQuota": "namespace-quota", "LimitRange": "limit-range"}
_MADE_BY_OPERATORS = ("services", "configmaps", "secrets", "podgroups")
#: With one of these in the input, it is about more than a manifest.
_CLUSTER_KINDS = ("Node", "ResourceQuota", "Queue", "ClusterQueue", "LocalQueue", "NodePool")


@derived(per_job=True)
def refused_jobs(case: Case) -> set[Ref]:
    requests = (request for request in quota_requests(case) if case.concerns(request.related))
    over_quota = {request.job for request in requests if request.is_refused}
    return over_quota | {reason.subject for reason in (*refused_pods(case), *reported_refusals(case))}


def admission_checks(case: Case) -> Iterator[Reason | GateCheck]:
    for pods in to_judge(case):
        if not faces_admission(case, pods) and not (pods.claimed and pods.subject in refused_jobs(case)):
            yield _passed(pods, "Its pods exist, so they were admitted.")
    for pods in pods_to_create(case):
        if pods.subject not in refused_jobs(case):
            yield _check(case, pods)
            yield from _risk_of_no_cpu(case, pods)
    yield from _quotas_with_room(case)
    if case.before:
        yield from _no_longer_lacking(case)


def _passed(pods: PodSet, reason: str) -> GateCheck:
    return GateCheck("admission", "passed", pods.subject, reason, pods.related)


def _quotas_with_room(case: Case) -> Iterator[GateCheck]:
    """A message shows what a refused pod asked for, even where the input has no template."""
    for report in reported_refusals(case):
        job = report.subject
        quota = quota_named(case, report.focus.queue, job.namespace)
        if quota is None or quota.obj.proposal or not report.shortfalls:
            continue
        charge = {cell_of(short): round((short.requested or 0) * ONE) for short in report.shortfalls}
        if all(map(quota.knows_use, charge)) and not quota.shortfalls(charge, {}):
            reason = f"ResourceQuota {quota.name} in the input has room for a pod of {job.name or 'the job'}."
            yield GateCheck("admission", "passed", job, reason, rules_out=frozenset({"namespace-quota"}))


def _no_longer_lacking(case: Case) -> Iterator[GateCheck]:
    """A job that a what-if scaled down to the pods that it has."""
    if waiting(case) is waiting(original(case)):
        return
    for pods in waiting(original(case)):
        if not case.concerns(pods.related) or pod_sets_of(case, pods.subject):
            continue
        if any(role.pods for role in roles(case).get(pods.editable.ref, ())):
            yield _passed(pods, "It has every pod that it wants.")


def commands_to_settle(case: Case, pods: PodSet) -> list[str]:
    get_policy = kubectl("get", "resourcequota,limitrange", "-o", "yaml", namespace=pods.ref.namespace)
    return [*_commands_on_job(case, pods), get_policy]


def _commands_on_job(case: Case, pods: PodSet) -> list[str]:
    namespace = pods.ref.namespace
    # A chart's values or a launcher's file is no object of the cluster. Its pods are.
    described = (_kubectl_name(case, pods), pods.subject.name) if pods.editable.in_kubernetes else ("pods",)
    describe = kubectl("describe", *described, namespace=namespace)
    events = kubectl("get", "events", "--field-selector", "type=Warning", namespace=namespace)
    return if_submitted(case, pods.subject, describe, events)


def _kubectl_name(case: Case, pods: PodSet) -> str:
    """kubectl takes `job` for the built-in kind, so a custom kind of that name needs its short name."""
    workload = pods.editable
    if workload.kind in BUILT_IN and "." in workload.group:
        for kind in (kind for system in case.systems for kind in system.kinds):
            if (kind.group, kind.kind) == (workload.group, workload.kind) and kind.short_names:
                return kind.short_names[0]
    return pods.subject.kind.lower()


def _check(case: Case, pods: PodSet) -> GateCheck:
    unknown = partial(GateCheck, "admission", "unknown", pods.subject, related=pods.related)
    if pods.subject in _refused_by_unseen(original(case)):
        reason = "Its pods were refused by something that the input does not show."
        return unknown(reason, next=commands_to_settle(case, pods))
    if (level := _security_level(case, pods)) and _reaches_into_host(pods):
        return unknown(
            f"It uses the host's namespaces, ports or paths, which PodSecurity level {level} forbids."
        )
    if full := next(_full_counts(case, pods), None):
        return unknown(f"{full}, and the controller of {pods.subject.name} may have to create one.")
    if _asks_no_more_than_admitted(case, pods):
        return _passed(pods, "It asks for no more than its pods that were admitted before.")
    events = current_events(case, pods.related)
    if any(event.about.kind == "Pod" and event.reason != "FailedCreate" for event in events):
        return _passed(pods, "There are events on its pod, so it was admitted.")

    namespace = pods.ref.namespace or implied_namespace(case)
    unlisted = [kind for kind in _POLICY_KINDS if not case.facts.covers(kind, namespace)]
    are_taken_as_absent = unlisted and _can_be_taken_as_absent(case, pods, unlisted)
    if gaps := dict(_gaps(case, pods, [] if are_taken_as_absent else unlisted)):
        commands = _commands_on_job(case, pods) if pods.editable.kind != "Pod" else []
        name = f"{pods.subject.name} ({pods.role})" if pods.role else pods.subject.name
        reason = f"Whether {name or 'the pod'} is admitted depends on what the input lacks: {listed(gaps)}."
        return unknown(reason, next=list(dict.fromkeys([*commands, *filter(None, gaps.values())])))
    if are_taken_as_absent:
        case.note(f"No {listed(unlisted, word='or')} was listed with the cluster, so none is taken to apply.")
    reason = "No quota, LimitRange or missing class in the input refuses it. Webhooks are not modelled."
    return _passed(pods, reason)


def _gaps(case: Case, pods: PodSet, unlisted: list[str]) -> Iterator[tuple[str, str | None]]:
    """What is not known, and the command that would show it."""
    namespace, workload = pods.ref.namespace, pods.editable
    get_policy = kubectl("get", "resourcequota,limitrange", "-o", "yaml", namespace=namespace)
    if pods.partial:
        get_workload = kubectl("get", workload.kind.lower(), workload.name, "-o", "yaml", namespace=namespace)
        yield (
            pods.lacks or "its whole template",
            next(iter(if_submitted(case, workload.ref, get_workload)), None),
        )
    if unlisted:
        yield f"the namespace's {listed(f'{kind}s' for kind in unlisted)}", get_policy
    for quota in applying_quotas(case, pods):
        unknown = [cell for cell in quota.caps if not quota.knows_use(cell)]
        for_claims = charge_of(submitted_claims(quota, pods))
        if unknown and any(map(charge_to(quota, pods).get, unknown)):
            yield f"the use of ResourceQuota {quota.name}", get_policy
        if quota.shortfalls(for_claims, {}):  # unless they exist already
            yield (
                "the namespace's PersistentVolumeClaims",
                kubectl("get", "pvc", "-o", "yaml", namespace=namespace),
            )
    for ref in unseen(case, pods):
        # Service accounts are seldom listed, and charts and operators make their own.
        if ref.kind != "ServiceAccount":
            yield str(ref), kubectl("get", ref.kind.lower(), "-o", "yaml")
    level = _security_level(case, pods)
    if level and not any(role.pods for role in roles_of(case, pods)):
        dry_run = kubectl("apply", "--dry-run=server", "-f", workload.source)
        yield f"a verdict on PodSecurity level {level}", dry_run


def _full_counts(case: Case, pods: PodSet) -> Iterator[str]:
    """Quotas on the objects that a new workload's controller may make before its pods."""
    workload = pods.editable
    kind = kind_of(case, workload)
    if kind is None or not workload.proposal or owners(case).owned(workload.ref):
        return
    children = tuple(f"{child.lower()}s" for child in kind.child_names if child != "Pod")
    for quota in applying_quotas(case, pods):
        for cell, cap in quota.caps.items():
            key = quota.keys[cell]
            counted = key.removeprefix("count/").partition(".")[0]
            may_be_made = counted in children or ("." in workload.group and counted in _MADE_BY_OPERATORS)
            if may_be_made and quota.in_use(cell, {}) >= cap:
                yield f"ResourceQuota {quota.name} has no {key} left"


def _security_level(case: Case, pods: PodSet) -> str | None:
    home = case.objects.get(Ref("Namespace", None, pods.ref.namespace or "default"))
    level = home.get("metadata", "labels", "pod-security.kubernetes.io/enforce") if home else None
    return level if level in ("baseline", "restricted") else None


def _reaches_into_host(pods: PodSet) -> bool:
    """Pods of it that exist are no proof of admission, since they may be older than the namespace's level."""
    spec = mapping(pods.pod, "spec")
    shares = any(spec.get(field) for field in ("hostNetwork", "hostPID", "hostIPC"))
    paths = any("hostPath" in volume for volume in records(spec, "volumes"))
    return shares or paths or bool(host_ports(pods.pod, sidecars=True))


@derived()
def _refused_by_unseen(case: Case) -> set[Ref]:
    """A what-if silences messages, but does not remove a webhook, or a quota that the input lacks."""
    modelled = {(reason.subject, cause_of(reason)) for reason in refused_pods(case)}
    jobs = set()
    for report in reported_refusals(case):
        job = report.subject
        can_be_created = report.code in ("missing-reference", "queue-inactive")
        has_its_quota = report.shortfalls and quota_named(case, report.focus.queue, job.namespace)
        if not (can_be_created or has_its_quota or (job, cause_of(report)) in modelled):
            jobs.add(job)
    return jobs


@derived()
def _by_role(case: Case) -> dict[tuple[Ref, str], list[PodSet]]:
    found: dict[tuple[Ref, str], list[PodSet]] = {}
    for pods in waiting(case):
        found.setdefault((pods.subject, pods.role), []).append(pods)
    return found


def _before_any_change(case: Case, pods: PodSet) -> list[PodSet]:
    return _by_role(original(case)).get((pods.subject, pods.role), [])


def _asks_no_more(pods: PodSet, earlier: list[PodSet]) -> bool:
    if not earlier or pods.count > sum(old.count for old in earlier):
        return False
    if pods is earlier[0]:
        return True
    spec, old_spec = mapping(pods.pod, "spec"), mapping(earlier[0].pod, "spec")
    for field in ("priorityClassName", "runtimeClassName"):
        if spec.get(field) and spec[field] != old_spec.get(field):
            return False
    old_charge = pod_charge(earlier[0].pod)
    return all(amount <= old_charge.get(cell, 0) for cell, amount in pod_charge(pods.pod).items())


def _asks_no_more_than_admitted(case: Case, pods: PodSet) -> bool:
    if case.before is None or pods.partial:
        return False
    return _asks_no_more(pods, [old for old in _before_any_change(case, pods) if old.members])


def _can_be_taken_as_absent(case: Case, pods: PodSet, unlisted: list[str]) -> bool:
    """`kubectl get` prints nothing for a kind without objects, so such a kind looks as if it was left out.

    It is taken to have none if the input lists other kinds on which admission depends, or if the cluster
    has accepted the job and the job only waits for its queue.
    """
    facts = case.facts
    if not facts.covers("Node") or facts.unlisted.intersection(unlisted):
        return False
    reported = _reported_codes(original(case))
    if any(case.objects.of(kind) or _POLICY_KINDS[kind] in reported for kind in unlisted):
        return False
    if any(facts.covers(kind) for kind in (*_POLICY_KINDS, "PriorityClass", "RuntimeClass")):
        return True
    is_queued = pods.queue or pods.suspended or pods.scheduler != "default-scheduler"
    if pods.editable.proposal or not is_queued:
        return False
    return _asks_no_more(pods, _before_any_change(case, pods))


@derived()
def _reported_codes(case: Case) -> set[str]:
    return {report.code for report in reported_refusals(case)}


def asks_without_cpu(pods: PodSet) -> list[str]:
    """What GPU pods ask for, if a quota on CPU would refuse them for asking for no CPU. Otherwise empty."""
    # An operator's init container may ask for CPU, but a quota demands it of each container.
    main = pod_requests({"spec": {"containers": records(pods.pod, "spec", "containers")}})
    asked = {name: to_natural(name, units) for name, units in main.items() if units}
    if pods.partial or "cpu" in asked or not any(map(is_gpu, asked)):
        return []
    return [amount_of(name, asked[name]) for name in gpus_first(asked)]


@derived()
def _is_only_manifests(case: Case) -> bool:
    # A lead says only what the input is about.
    has_testimony = any(len(rows) for name, rows in case.facts.testimony.items() if name != LEADS.name)
    if case.facts.hypothetical or has_testimony:
        return False
    return not any(map(case.objects.of, _CLUSTER_KINDS)) and all(obj.proposal for obj in case.objects)


def _risk_of_no_cpu(case: Case, pods: PodSet) -> Iterator[Reason]:
    if not _is_only_manifests(case) or case.facts.covers("ResourceQuota", pods.ref.namespace):
        return
    if asks := asks_without_cpu(pods):
        risk = Reason(
            "namespace-quota",
            "no-cpu",
            resources=["cpu"],
            fields={"asks": asks, "is_only_a_risk": True},
            remarks=[Remark("uncreated.no-trace")],
            basis="inferred",
            severity="warning",
            evidence=[pods.evidence("containers", 0, "resources")],
            next=commands_to_settle(case, pods),
        )
        yield about_pods(risk, pods)
