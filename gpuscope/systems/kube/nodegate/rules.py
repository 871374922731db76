"""Judge each waiting pod by the model where the input allows, and by the scheduler's word where not."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Literal

from gpuscope.core.findings import Conclusion, Finding, GateCheck, Severity
from gpuscope.core.refs import Ref
from gpuscope.core.wording import counted, kubectl, listed
from gpuscope.inputs.progress import with_progress
from gpuscope.systems.common.case import Case
from gpuscope.systems.common.system import Clause
from gpuscope.systems.kube.cluster import pods as cluster_pods
from gpuscope.systems.kube.events import Event, current_events, events
from gpuscope.systems.kube.fit.orders import placed_in_any_order
from gpuscope.systems.kube.messages import is_excerpt
from gpuscope.systems.kube.nodegate.exclusions import exclusion_findings, some_nodes, whole_pod_finding
from gpuscope.systems.kube.nodegate.holders import nomination
from gpuscope.systems.kube.nodegate.replicas import depends_on_order, how_many, is_gang, only_some_fit
from gpuscope.systems.kube.nodegate.shortage import Shortage
from gpuscope.systems.kube.nodegate.tally import SHORTAGE_CODES, is_about_nodes
from gpuscope.systems.kube.nodegate.testimony import Testimony
from gpuscope.systems.kube.nodegate.weighing import Weighing, sentence, with_its_like
from gpuscope.systems.kube.podsets import PodSet
from gpuscope.systems.kube.waiting import to_judge

_JOBS_WORTH_A_BAR = 200


def node_gate(case: Case) -> Iterator[Conclusion]:
    said = [event for event in current_events(case) if is_about_nodes(event)]
    excerpts = [event for event in said if is_excerpt(event.message)]
    said = [event for event in said if not is_excerpt(event.message)]
    yield from _from_excerpts(case, excerpts)
    jobs: dict[Ref, list[PodSet]] = {}
    for pods in to_judge(case):
        jobs.setdefault(pods.subject, []).append(pods)
    about_pods, unmatched = _match(to_judge(case), said)
    for sets in with_progress(jobs.values(), "Judging", unit="jobs", least=_JOBS_WORTH_A_BAR):
        yield from _job(case, [Weighing(case, pods) for pods in sets], about_pods)
    for event in unmatched:
        yield from Testimony(case, event).findings()
    if not jobs and not said and case.objects.of("Pod"):
        yield from _none_waits(case)


def _from_excerpts(case: Case, excerpts: Sequence[Event]) -> Iterator[Finding]:
    """Part of a message proves nothing, and counts only where the input has nothing better."""
    if not excerpts or case.objects.of("Node"):
        return
    if any(not is_excerpt(event.message) and (event.clauses or not event.current) for event in events(case)):
        return
    testimony = Testimony(case, max(excerpts, key=lambda event: len(event.clauses)))
    for finding in testimony.findings():
        summary = f"{finding.summary} Only part of the scheduler's message is in the input."
        # Nodes that lack room have passed the other checks, so they came nearest.
        is_nearest = finding.code in SHORTAGE_CODES or not testimony.lacking
        severity: Severity = "warning" if is_nearest and finding.severity != "info" else "info"
        yield replace(finding, severity=severity, basis="inferred", summary=summary, numbers={})


def _match(sets: Sequence[PodSet], said: Sequence[Event]) -> tuple[dict[PodSet, Event], list[Event]]:
    """The newest message about each set, and the messages about pods that are not in the input."""
    named: dict[tuple[str, str], list[tuple[Ref, PodSet]]] = {}
    for pods in sets if said else ():
        for ref in pods.related:
            named.setdefault((ref.kind, ref.name), []).append((ref, pods))
    matched, unmatched = {}, []
    pods_speak = any(event.about.kind == "Pod" for event in said)
    # A message about the pod itself replaces one about its group.
    for event in sorted(said, key=lambda event: event.about.kind == "Pod"):
        about = event.about
        found = [pods for ref, pods in named.get((about.kind, about.name), ()) if ref.matches(about)]
        if not about.name and len(sets) == 1:
            found = list(sets)
        if len(found) == 1:
            matched[found[0]] = event
        elif not (pods_speak and any(pods.members for pods in found)):
            unmatched.append(event)
    return matched, unmatched


def _none_waits(case: Case) -> Iterator[GateCheck]:
    if count := int((~cluster_pods(case).proposal).sum()):
        yield GateCheck(
            "node", "passed", None, f"The input has {counted(count, 'pod')}, and none waits for a node."
        )


def _job(case: Case, weighings: Sequence[Weighing], said: dict[PodSet, Event]) -> Iterator[Conclusion]:
    found: list[Conclusion] = []
    for weighing in weighings:
        event = said.get(weighing.pods)
        testimony = Testimony(case, event, weighing) if event else None
        together = is_gang(weighing.pods) and (len(weighings) > 1 or weighing.pods.count > 1)
        found += _judge(weighing, testimony, together)
    passed = all(isinstance(item, GateCheck) and item.state == "passed" for item in found)
    yield from (list(_all_at_once(case, weighings)) if passed else []) or found


def _all_at_once(case: Case, weighings: Sequence[Weighing]) -> Iterator[Conclusion]:
    """What keeps pods that pass set by set from all being placed."""
    first = weighings[0]
    if is_gang(first.pods) or (len(weighings) == 1 and not depends_on_order(first)):
        return
    for weighing in (weighing for weighing in weighings if weighing.pods.members):
        whole = with_its_like(case, weighing.pods)
        if whole is not weighing.pods and case.facts.covers("Node"):
            joined = Weighing(case, whole)
            if (at_best := how_many(joined, hopeful=True)) < whole.count:
                yield only_some_fit(joined, at_best)
                return
    if not placed_in_any_order([weighing.batch for weighing in weighings]):
        summary = (
            f"Each pod of {first.pods.subject.name} fits alone, but the scheduler may place some "
            "so that others find no node."
        )
        yield first.finding("insufficient-resource", "warning", summary, "inferred")
        yield _check(first, "unknown", summary)


def _has_every_node(weighing: Weighing, testimony: Testimony | None) -> bool:
    facts, shown = weighing.case.facts, len(weighing.nodes)
    if testimony is None or not testimony.total or (facts.whole_cluster and facts.covers("Node")):
        return facts.covers("Node")
    return shown == testimony.total or (shown > testimony.total and facts.covers("Node"))


def _judge(weighing: Weighing, testimony: Testimony | None, in_gang: bool) -> Iterator[Conclusion]:
    fit = weighing.fit
    complete = _has_every_node(weighing, testimony)
    if complete and not len(weighing.nodes):
        yield weighing.finding("no-nodes", "blocker", f"The cluster has no node for {weighing.name}.")
    elif complete and not fit.possible.any():
        yield from _refused(weighing, testimony)
    elif fit.whole_refusal and not testimony:
        yield whole_pod_finding(weighing, fit.whole_refusal)
    elif testimony and testimony.clauses and not (in_gang and fit.feasible.any() and testimony.lacking):
        # A gang's later members are refused once the first are placed, which is the gang gate's matter.
        yield from _reported(weighing, testimony, complete)
    elif not fit.possible.any() and len(weighing.nodes):
        yield from map(_as_suspicion, _computed(weighing))
        yield _unknown(weighing)
    else:
        yield from _not_refused(weighing, complete, in_gang)


def _computed(weighing: Weighing) -> Iterator[Finding]:
    # A DaemonSet's pod is for one node, so what keeps it off the others is of no account.
    is_daemon = weighing.pods.subject.kind == "DaemonSet"
    yield from (f for f in exclusion_findings(weighing) if f.severity == "blocker" or not is_daemon)
    blocked = [rule.code for rule in weighing.exclusions if rule.blocks]
    if not (weighing.pool & weighing.roomy).any():
        if blocked and weighing.roomy.any():
            yield Shortage(weighing, weighing.pool).finding(
                "warning", lead="A second cause waits behind the first."
            )
        else:
            yield Shortage(weighing, weighing.pool).finding("blocker")
    elif blocked and weighing.fit.eligible.any():
        # The selector may be right, and its nodes at fault.
        yield Shortage(weighing, weighing.fit.eligible).finding(
            "warning" if "node-affinity" in blocked else "info"
        )
    elif not blocked and not weighing.fit.whole_refusal:
        yield weighing.finding(
            "node-affinity",
            "blocker",
            f"{sentence(weighing.name)} names a node that does not exist: {weighing.fit.message}.",
        )


def _refused(weighing: Weighing, testimony: Testimony | None) -> Iterator[Finding]:
    computed = list(_computed(weighing))
    if testimony is None:
        yield from computed
    elif not (unexplained := _unexplained(weighing, testimony)):
        evidence = testimony.event.evidence
        yield from (
            replace(f, evidence=[*f.evidence, evidence]) if f.severity == "blocker" else f for f in computed
        )
        yield from (replace(f, severity="warning") for f in testimony.findings() if f.code == "other-refusal")
        yield from testimony.findings() if testimony.held else ()
    else:
        yield from testimony.findings()
        # A rule that the input hides could change which nodes are too full, but not what is impossible.
        yield from (
            f
            for f in computed
            if f.severity == "blocker" and (f.code not in SHORTAGE_CODES[2:] or not testimony.lacking)
        )
        if not (weighing.pods.partial or weighing.fit.doubts):
            yield _disagreement(
                weighing, testimony, f"The model finds no node refused for {listed(unexplained)}"
            )


def _unexplained(weighing: Weighing, testimony: Testimony) -> list[str]:
    """The scheduler's reasons for which the model refuses no node."""
    refusals = [refusal for refusals in weighing.fit.refusals.values() for refusal in refusals]
    codes, resources = {r.code for r in refusals}, {r.resource for r in refusals}

    named = resources | weighing.left_to_others

    def explained(clause: Clause) -> bool:
        if clause in testimony.held:
            return True
        if clause.code in SHORTAGE_CODES and "insufficient-resource" in codes and weighing.fit.doubts:
            return True
        return clause.resource in named if clause.resource else clause.code in (None, *codes)

    return [f'"{clause.reason}"' for clause in testimony.clauses if not explained(clause)]


def _reported(weighing: Weighing, testimony: Testimony, complete: bool) -> Iterator[Conclusion]:
    found = list(testimony.findings())
    yield from found
    feasible = weighing.fit.feasible
    by_plugins = testimony.sharing or testimony.held or testimony.unknown
    modelled = not (by_plugins or weighing.pods.partial or nomination(weighing))
    own = weighing.left_to_others
    if feasible.any() and modelled and not any(clause.resource in own for clause in testimony.lacking):
        yield _disagreement(
            weighing, testimony, f"By the state in the input it fits on {some_nodes(weighing, feasible)}"
        )
    elif not any(finding.severity == "blocker" for finding in found):
        yield from _not_refused(weighing, complete, in_gang=False)


def _disagreement(weighing: Weighing, testimony: Testimony, model: str) -> Finding:
    summary = f"The scheduler's refusal of {weighing.name} and the model disagree. {model}."
    details = [
        "The message may be older than the state, or the scheduler may have a profile or extender of its own."
    ]
    about = testimony.event.about
    commands = (
        [kubectl("describe", about.kind.lower(), about.name, namespace=about.namespace)] if about.name else []
    )
    evidence = [testimony.event.evidence]
    return weighing.finding(
        "model-disagrees", "warning", summary, details=details, evidence=evidence, next=commands
    )


def _as_suspicion(finding: Finding) -> Finding:
    summary = f"{finding.summary} The cluster may have nodes that are not in the input."
    severity: Severity = "warning" if finding.severity == "blocker" else "info"
    return replace(
        finding,
        severity=severity,
        basis="inferred",
        summary=summary,
        next=[kubectl("get", "nodes", "-o", "yaml")],
    )


def _not_refused(weighing: Weighing, complete: bool, in_gang: bool) -> Iterator[Conclusion]:
    fit, pods = weighing.fit, weighing.pods
    wanted = 1 if in_gang else pods.count
    if (
        fit.feasible.any()
        and not pods.partial
        and (wanted == 1 or how_many(weighing, hopeful=False) >= wanted)
    ):
        yield _check(
            weighing, "passed", f"{sentence(weighing.name)} fits on {some_nodes(weighing, fit.feasible)}."
        )
    elif complete and wanted > 1 and (at_best := how_many(weighing, hopeful=True)) < wanted:
        yield only_some_fit(weighing, at_best)
    else:
        yield _unknown(weighing)


def _unknown(weighing: Weighing) -> GateCheck:
    pods, fit = weighing.pods, weighing.fit
    commands = [kubectl(*arguments) for arguments in fit.commands]
    if not len(weighing.nodes):
        return _check(
            weighing,
            "unknown",
            f"No node is in the input, so it is not known whether {weighing.name} fits.",
            commands,
        )
    if pods.partial:
        ref = pods.ref if pods.members else pods.editable.ref
        commands.insert(0, kubectl("get", ref.kind.lower(), ref.name, "-o", "yaml", namespace=ref.namespace))
    gaps = dict.fromkeys(gap.partition(": ")[2] for gap in fit.unchecked if not gap.startswith("Scheduler"))
    why = listed(gaps) or "its rules for spreading the pods interact"
    return _check(weighing, "unknown", f"It is not known whether {weighing.name} fits: {why}.", commands)


def _check(
    weighing: Weighing, state: Literal["passed", "unknown"], reason: str, commands: Iterable[str] = ()
) -> GateCheck:
    return GateCheck("node", state, weighing.pods.subject, reason, weighing.pods.related, list(commands))
