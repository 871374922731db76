"""What a scheduler's count of refused nodes proves, read with whatever the input shows of the cluster."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from gpuscope.core.memo import memoized
from gpuscope.core.reasons import Focus, Reason, Remark, Severity
from gpuscope.core.records import replace
from gpuscope.core.resources import is_extended, is_gpu
from gpuscope.core.wording import amount_of, kubectl
from gpuscope.engine.case import Case
from gpuscope.kubernetes.cluster import nodes as cluster_nodes
from gpuscope.kubernetes.cluster.nodes import Taint
from gpuscope.kubernetes.cluster.taints import SYSTEM_TAINTS, is_transient
from gpuscope.kubernetes.fit.pod_info import GET_NODES, GET_PODS, WHOLE_POD
from gpuscope.kubernetes.nodegate.guesses import other_names
from gpuscope.kubernetes.nodegate.holders import waits_for
from gpuscope.kubernetes.nodegate.podset_fit import PodSetFit
from gpuscope.kubernetes.nodegate.shortage import shortage
from gpuscope.kubernetes.nodegate.tally import SHORTAGE_CODES, Tally, node_count
from gpuscope.kubernetes.statements.record import Statement
from gpuscope.kubernetes.versions import behaviour
from gpuscope.kubernetes.workloads.fields import records
from gpuscope.kubernetes.workloads.owners import owners

_TAINT_PHRASES = {
    "node.kubernetes.io/unreachable": "refused-by.unreachable",
    "node.kubernetes.io/not-ready": "refused-by.not-ready",
}


class Testimony(Tally):
    """One message, with the model's view of its pod if the input has the pod."""

    def __init__(self, case: Case, event: Statement, pod_fit: PodSetFit | None = None) -> None:
        super().__init__(event)
        self.case, self.event, self.pod_fit = case, event, pod_fit
        self._checks_room_first = any(s.checks_room_first for s in case.systems if s.name == event.system)
        self._fits_somewhere = pod_fit is not None and bool(pod_fit.fit.feasible.any())
        self._selects_a_node = pod_fit is not None and pod_fit.selects_a_node

    @cached_property
    def _blocking(self) -> set[str]:
        if self._hides_the_devices:
            return {self._hides_the_devices}
        if self._missed_taint:
            return {"node-taint"}
        if self.unknown and self._fits_somewhere and not self.held:
            # Some node passes every check that the model knows, so the unknown one refused it.
            return {"other-refusal"}
        return self.blocking(self._selects_a_node)

    @cached_property
    def _hides_the_devices(self) -> str | None:
        """The rule that excludes the nodes with the device, where the input shows the rest without."""
        nodes = cluster_nodes(self.case)
        device = self.lacking[0].resource if self.lacking else None
        if not (device and is_extended(device)) or len(nodes) != self.total or self.overlaps:
            return None
        without = int((nodes.offer_known(device) & (nodes.offered(device) == 0)).sum())
        if not nodes.offered(device).any() or without != self.short_nodes:
            return None
        # Equal counts may be chance, unless those nodes had room or their taint mentions GPUs.
        for code in self.filters:
            if self._had_room(code) or (code == "node-taint" and self.has_gpu_taint):
                return code
        return "other-refusal" if self.unknown and self._fits_somewhere else None

    @cached_property
    def _missed_taint(self) -> Remark | None:
        """The pod tolerates a taint's key with another value, so it is meant for the nodes that refuse it."""
        tolerations = records(self.pod_fit.pods.pod, "spec", "tolerations") if self.pod_fit else []
        for clause in self.of("node-taint"):
            key, value = clause.fields.get("taint"), clause.fields.get("value") or ""
            own = [each for each in tolerations if key and each.get("key") == key]
            if own and not Taint(str(key), value, "NoSchedule").tolerated_by(own):
                return Remark("count.missed-taint", taint=key, value=value)
        return None

    def _had_room(self, code: str) -> bool:
        """Whether the nodes that this filter refuses had already passed the check for room."""
        is_after_room = self._checks_room_first or self.of(code)[0].fields.get("after_room", False)
        return is_after_room and not self.overlaps

    def reasons(self) -> Iterator[Reason]:
        for clause in self.of("no-nodes"):
            yield self._reason(clause.code, "scheduler-has-none", [clause])
        for clause in self.of("missing-reference"):
            yield self._reason(clause.code, WHOLE_POD, [clause], {"words": clause.said})
        for clause in self.held:
            yield self._reason(clause.code, clause.rule, [clause], clause.fields, resources=clause.resources)
        yield from map(self._exclusion, self.filters)
        if self.lacking:
            yield self._shortage()
        if self.unknown:
            fields = {"clauses": _quoted(self.unknown)}
            severity = self._severity("other-refusal")
            yield self._reason("other-refusal", "unmodelled-filter", self.unknown, fields, severity=severity)

    def _severity(self, code: str) -> Severity:
        return "blocker" if code in self._blocking else "warning"

    def _exclusion(self, code: str) -> Reason:
        own, severity = self.of(code), self._severity(code)
        count = self.count(own)
        remarks = [Remark("count.says", clauses=_quoted(own))]
        if missed := code == "node-taint" and self._missed_taint:
            remarks.append(missed)
        if self.left_out and not self.lacking:
            remarks.append(Remark("count.left-out", count=self.left_out))
        if severity == "warning" and self._is_harmless(code):
            severity = "info"
        elif severity == "warning":
            remarks.append(Remark("count.had-room" if self._had_room(code) else "count.may-be-right"))
        fields = {
            "share": self._share(count),
            "rules": _rules(own),
            "rest": self._the_rest(code) if severity == "blocker" and count < self.total else None,
            "missed_taint": missed.fields["taint"] if missed else None,
            "is_down": any(map(self._is_down, own)),
            "may_mean_tainted_node": bool(self.of("node-taint")) and not self._is_harmless("node-taint"),
        }
        numbers = {"nodes": self.total, "excluded": count}
        return self._reason(
            code, "count.kept-off", own, fields, severity=severity, remarks=remarks, numbers=numbers
        )

    def _is_down(self, clause: Reason) -> bool:
        taint = Taint(clause.fields.get("taint") or "", clause.fields.get("value") or "", "")
        return bool(clause.fields.get("is_down")) or is_transient(self.case, taint)

    def _is_harmless(self, code: str) -> bool:
        """Whether the rule only keeps the pod off nodes that it was never meant for."""
        if code == "node-affinity" and not self.lacking and self._blocking == {"node-taint"}:
            return self._selects_a_node
        return all(clause.fields.get("taint") in SYSTEM_TAINTS for clause in self.of(code))

    @property
    def _is_from_node_lines(self) -> bool:
        """The count was added up from a log's line for each node, and the cluster may have more."""
        text = self.event.evidence.text
        return " on node " in text and " nodes " not in text

    def _share(self, count: int) -> Remark:
        if count != self.total:
            return Remark(
                "count.some" if self.total else "count.without-total", count=count, total=self.total
            )
        if count == 0:
            return Remark("count.some-or-all" if self.is_one_of_several else "count.every-node")
        if self._is_from_node_lines:
            return Remark("count.logged-nodes", count=count)
        return Remark("count.only-node" if count == 1 else "count.all-nodes", count=count)

    def _the_rest(self, code: str) -> Remark | None:
        """Why the nodes that a blocking rule leaves are of no use."""
        if self.is_cut:
            return Remark("count.rest-unexplained" if self.left_out else "count.rest-cut-off")
        if self._hides_the_devices:
            return Remark("count.rest-without-device", device=self.lacking[0].resource)
        others = [Remark(f"refused-by.{other}") for other in self.filters if other != code]
        return Remark("count.rest-excluded", others=others) if others else None

    def _shortage(self) -> Reason:
        severity = "info" if self._hides_the_devices else self._severity("insufficient-resource")
        if reason := self._shown_by_nodes():
            return replace(
                reason,
                severity=severity,
                basis="inferred",
                said=self.lacking[0].said,
                remarks=[Remark("count.as-shown", count=self.short_nodes), *reason.remarks],
                evidence=[self.event.evidence, *reason.evidence],
                next=self._next,
            )
        resources = [clause.resource for clause in self.lacking if clause.resource]
        code, meaning = self._small_or_full()
        requested = self._focus.asked.get(resources[0]) if resources else None
        is_open = meaning and meaning.key in ("lack.full-small-or-absent", "lack.behind-gpu-taint")
        on_all = [each for each in self.lacking if node_count(each).refused in (0, None, self._counted_short)]
        on_some = [each for each in self.lacking if on_all and self._counted_short and each not in on_all]
        fields = {
            "which": self._short_share(),
            "lacks": [self._lack(each) for each in self.lacking if each not in on_some],
            "fewer": [self._lack(each, "lack.also") for each in on_some],
            "meaning": meaning,
            "nodes_in_doubt": self.count(self.lacking[:1]) if is_open else 0,
            "room_behind": [] if self._checks_room_first else list(filter(self._had_room, self.filters)),
            "is_beside_down_nodes": any(map(self._is_down, self.of("node-taint"))),
        }
        reason = self._reason(
            code,
            "lack.summary",
            self.lacking,
            fields,
            severity=severity,
            resources=resources,
            numbers={} if requested is None else {"requested": requested},
            remarks=list(self._outlook(is_open=bool(is_open))),
        )
        is_from_the_nodes = (code == "resource-not-advertised" and not self.of(code)) or self._none_held
        return replace(reason, basis="inferred") if is_from_the_nodes else reason

    @property
    def _counted_short(self) -> int:
        """How many nodes the shortage is about, or 0 if the message does not settle that."""
        if self.count(self.lacking[:1]) == self.total:
            return self.total
        return 0 if self.overlaps or self.is_cut else self.short_nodes

    def _short_share(self) -> Remark:
        count = self._counted_short
        if not count:
            key = "lack.unknown-count"
        elif count == self.total and self._is_from_node_lines:
            key = "lack.logged-nodes"
        elif count == self.total:
            key = {1: "lack.only-node", 2: "lack.both-nodes"}.get(count, "lack.all-nodes")
        elif self._checks_room_first:
            key = "lack.some-nodes"
        else:
            key = "lack.one-remains" if count == 1 else "lack.some-remain"
        return Remark(key, count=count, total=self.total)

    def _lack(self, clause: Reason, phrase: str = "lack.item") -> Remark:
        resource, count = clause.resource, node_count(clause).refused
        what: Remark | str
        if resource is None:
            key = "lack.any-device" if clause.code == "resource-not-advertised" else "lack.devices"
            what = Remark(key if _is_of_claims(clause) else "lack.room")
        elif resource == "pods":
            what = Remark("lack.pod-slot")
        else:
            asked = self._focus.asked.get(resource)
            what = amount_of(resource, asked) if asked else resource
        return Remark(phrase, what=what, count=count if count and count != self._counted_short else None)

    def _shown_by_nodes(self) -> Reason | None:
        """The shortage on the input's nodes, if those are as many as the message found short of room."""
        pod_fit = self.pod_fit
        if pod_fit is None or not self.short_nodes or self.overlaps or self.is_cut:
            return None
        eligible = pod_fit.fit.eligible
        if eligible.sum() < self.short_nodes or (eligible & pod_fit.roomy).any():
            return None
        found = shortage(pod_fit, eligible)
        named = {clause.resource for clause in self.lacking}
        are_same_nodes = eligible.sum() == self.short_nodes or len(pod_fit.nodes) >= self.total
        is_same_resource = bool(found.numbers) and found.resource in named
        return found if are_same_nodes and is_same_resource else None

    def _small_or_full(self) -> tuple[str, Remark | None]:
        """The most specific cause that the input supports, and why."""
        code, count = next(code for code in SHORTAGE_CODES if self.of(code)), self._counted_short
        if code != "insufficient-resource":
            return code, Remark("count.says", clauses=self.of(code)[0].said)
        if self._hides_the_devices:
            return code, Remark("lack.not-offered")
        if device := self._offered_nowhere():
            nodes = cluster_nodes(self.case)
            others = other_names(nodes, device, ~nodes.none())
            return "resource-not-advertised", Remark("lack.offered-nowhere", device=device, others=others)
        if _is_of_claims(self.lacking[0]) and self._has_no_slices():
            return "resource-not-advertised", Remark("lack.no-slices")
        if any(clause.resource in (None, "pods") for clause in self.lacking):
            return code, None
        if self.beyond_preemption == self.total and not self.overlaps:
            return "request-too-large", Remark("lack.too-small", count=count)
        if held := _all_held(self.case, self.lacking[0].resource or ""):
            return code, held
        if unused := self._none_held:
            return "request-too-large", unused
        if self._some_are_full():
            return code, Remark("lack.too-full", count=self.short_nodes)
        may_be_absent = any(self._may_be_absent(clause.resource or "") for clause in self.lacking)
        if may_be_absent and self._is_behind_gpu_taint():
            return code, Remark("lack.behind-gpu-taint", count=count)
        return code, Remark(
            "lack.full-small-or-absent" if may_be_absent else "lack.full-or-small", count=count
        )

    def _has_no_slices(self) -> bool:
        return self.case.facts.covers("ResourceSlice") and not self.case.objects.of("ResourceSlice")

    @cached_property
    def _none_held(self) -> Remark | None:
        """By `kubectl describe node`, where all nodes are short of a device although no pod holds any."""
        device, shown = self.lacking[0].resource or "", cluster_nodes(self.case).records
        are_all = len(shown) == self.total == self.count(self.lacking[:1])
        are_unused = all(each.stated_use and each.stated_use.get(device) == 0 for each in shown)
        most = _most_on_a_node(self.case, device)
        # Beside one free device, an old message is likelier than a larger request.
        is_too_few = self._focus.asked.get(device, most + 1) > most > 1
        if not (is_extended(device) and are_all and are_unused and is_too_few):
            return None
        return Remark("lack.none-held", most=amount_of(device, most))

    def _is_behind_gpu_taint(self) -> bool:
        return self.has_gpu_taint and is_gpu(self.lacking[0].resource or "")

    def _may_be_absent(self, resource: str) -> bool:
        nodes = cluster_nodes(self.case)
        everywhere = len(nodes) >= max(self.total, 1) and nodes.offered(resource).all()
        return is_extended(resource) and not everywhere

    def _offered_nowhere(self) -> str | None:
        """A device that the input's nodes all lack, if they are all the nodes or as many as are short."""
        nodes = cluster_nodes(self.case)
        are_open = not any(nodes.taint_lists[1]) and not nodes.cordoned.any()
        are_the_short_nodes = len(nodes) >= self.total or (len(nodes) == self.short_nodes and are_open)
        if not len(nodes) or not are_the_short_nodes:
            return None
        devices = filter(is_extended, (name for clause in self.lacking for name in clause.resources))
        return next((n for n in devices if nodes.offer_known(n).all() and not nodes.offered(n).any()), None)

    def _some_are_full(self) -> bool:
        if self.pod_fit and not self.pod_fit.pods.partial:
            fit = self.pod_fit.fit
            eligible = fit.eligible & ~fit.unknown("TaintToleration", "NodeAffinity")
            if (eligible & self.pod_fit.large_enough).any():
                return True
        version = self.case.facts.versions.get("kubernetes")
        tells = self.tells_small_from_full or (bool(version) and behaviour(version).tells_small_from_full)
        # Evicting pods could also cure these, so they too count among the nodes without victims.
        others = self.count([*self.of("pod-topology"), *self.unknown, *self.sharing])
        return tells and self.without_victims > others

    def _largest_shown(self) -> Iterator[Remark]:
        """A node that was pasted beside the message does offer the device."""
        device = self.lacking[0].resource or ""
        most = _most_on_a_node(self.case, device)
        if 0 < most < self._focus.asked.get(device, most + 1):
            yield Remark("lack.largest-shown", most=amount_of(device, most))

    def _outlook(self, *, is_open: bool) -> Iterator[Remark]:
        if self.left_out and not self._checks_room_first:
            yield Remark("count.left-out", count=self.left_out)
        if is_open:
            yield from self._largest_shown()
        for code in self.filters:
            if self._had_room(code) and not self._checks_room_first:
                yield Remark("count.room-elsewhere", rules=_rules(self.of(code)))
            elif code == "node-taint" and self._is_behind_gpu_taint() and not is_open:
                yield Remark("count.gpus-behind-taint")
        if self.pod_fit and (known := waits_for(self.pod_fit)):
            yield known
        elif self.not_eligible:
            yield Remark("node-outlook.not-tried", why=self.not_eligible)
        elif self.without_victims:
            yield Remark("node-outlook.no-victims", count=self.without_victims)

    @cached_property
    def _focus(self) -> Focus:
        if self.pod_fit:
            return self.pod_fit.focus
        about = self.event.about
        return Focus(related=owners(self.case).related(about) if about.name else frozenset())

    @cached_property
    def _next(self) -> list[str]:
        about, facts, nodes = self.event.about, self.case.facts, cluster_nodes(self.case)
        found = []
        if self.pod_fit is None or self.pod_fit.pods.partial:
            pending = kubectl(
                "get", "pods", "--all-namespaces", "--field-selector=status.phase=Pending", "-o", "yaml"
            )
            own = kubectl("get", "pod", about.name, "-o", "yaml", namespace=about.namespace)
            found.append(own if about.name and about.kind == "Pod" else pending)
        if self.pod_fit:
            doubts = self.pod_fit.fit.doubts.get("DynamicResources", ())
            found += [kubectl(*doubt.settle) for doubt in doubts if doubt.settle]
        if self.held:
            kind = "elasticquotas" if self.held[0].code == "queue-quota" else "podgroups"
            found.append(kubectl("get", kind, "-o", "yaml", namespace=about.namespace))
        if len(nodes) < max(self.total, 1) or nodes.partial.any():
            found.append(kubectl(*GET_NODES))
        if self.of(*SHORTAGE_CODES, "pod-topology") and not facts.covers("Pod"):
            found.append(kubectl(*GET_PODS))
        if self.of("volume") and not facts.covers("PersistentVolume"):
            found.append(kubectl("get", "pvc,pv,storageclass", "-o", "yaml", namespace=about.namespace))
        return found

    def _has_own_cure(self, code: str, clauses: Sequence[Reason]) -> bool:
        entries = (match.entry for match in self.event.matches if match.entry.code == code)
        curable = {entry.rule or entry.name for entry in entries if entry.cure}
        return all(clause.rule in curable for clause in clauses)

    def _reason(
        self,
        code: str,
        rule: str,
        clauses: Sequence[Reason],
        fields: Mapping[str, Any] | None = None,
        **more: Any,
    ) -> Reason:
        about = self.event.about
        if self.pod_fit:
            subject, name, affected = self.pod_fit.pods.subject, self.pod_fit.name, self.pod_fit.pods.count
        elif about.name:
            subject, name, affected = owners(self.case).top(about), about.name, 1
        else:
            subject, name, affected = about, "the pod", 1
        return Reason(
            code,
            rule,
            subject,
            fields={**(fields or {}), "job": name, "has_own_cure": self._has_own_cure(code, clauses)},
            basis="inferred" if self.is_cut else "reported",
            said=", ".join(clause.said for clause in clauses),
            evidence=[self.event.evidence],
            next=self._next,
            affected=affected,
            focus=self._focus,
            **more,
        )


def _quoted(clauses: Sequence[Reason]) -> list[Remark]:
    return [Remark("count.clause", count=node_count(c).refused or None, words=c.said) for c in clauses]


def _is_of_claims(clause: Reason) -> bool:
    """Some schedulers name no resource for any shortage."""
    return clause.resource is None and "fit" not in clause.said


def _rules(clauses: Sequence[Reason]) -> list[Remark]:
    """What refuses the nodes, as exactly as the clauses name it."""
    return list(dict.fromkeys(map(_rule, clauses)))


def _rule(clause: Reason) -> Remark:
    taint = clause.fields.get("taint")
    if clause.remarks and clause.remarks[0].key.startswith("refused-by."):
        return clause.remarks[0]
    if taint in _TAINT_PHRASES:
        return Remark(_TAINT_PHRASES[taint])
    if taint:
        return Remark("refused-by.taint", taint=taint, value=clause.fields.get("value"))
    return Remark(f"refused-by.{clause.code}")


@memoized
def _all_held(case: Case, device: str) -> Remark | None:
    """By `kubectl describe node`, where pods hold all that each node in the input has of a device."""
    shown = cluster_nodes(case).records
    # A node that is shown without what it offers has at least what its pods hold.
    held = [((each.stated_use or {}).get(device, 0), each.listed.get(device)) for each in shown]
    held = [(used, offered) for used, offered in held if offered or (used and offered is None)]
    if not (is_extended(device) and held and all(used >= (offered or 0) for used, offered in held)):
        return None
    total = amount_of(device, sum(offered or used for used, offered in held))
    return Remark("lack.all-held", count=len(held), held=total)


@memoized
def _most_on_a_node(case: Case, device: str) -> int:
    return max((each.listed.get(device, 0) for each in cluster_nodes(case).records), default=0)
