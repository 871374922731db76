"""The audit of a cluster's quotas: faults of the set-up, found before a job meets them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gpuscope.answers.answer import Answer
from gpuscope.changes.patches import sets_more
from gpuscope.changes.render_fix import render_fix
from gpuscope.core.findings import Conclusion, Finding, GateCheck, Verdict
from gpuscope.core.fixes import Fix, set_fields
from gpuscope.core.objects import Obj
from gpuscope.core.reasons import SEVERITIES, Reason, Severity
from gpuscope.core.wording import counted, kubectl, listed
from gpuscope.diagnosis.audit import amounts, names
from gpuscope.diagnosis.gates import Diagnosis, lost_input
from gpuscope.diagnosis.wording import word
from gpuscope.engine.case import Case
from gpuscope.engine.quotas import QuotaPolicy
from gpuscope.engine.setup import QuotaSetup
from gpuscope.kubernetes.cluster import nodes
from gpuscope.kubernetes.jobs import gpu_meant


class Audited(Answer):
    def __init__(self, case: Case) -> None:
        super().__init__(case, _audit(case))

    def _search_fixes(self, finding: Finding) -> Sequence[Fix]:
        return _corrections(self._case, finding.reason)

    @property
    def verdict(self) -> Verdict:
        """`blocked` if some quota cannot be used at all, and `clear` only without a warning."""
        has_warnings = any(finding.severity == "warning" for finding in self)
        verdict = self._diagnosis.verdict
        return "undetermined" if has_warnings and verdict == "clear" else verdict

    @property
    def summary(self) -> str:
        severities = [finding.severity for finding in self]
        counts = [counted(severities.count(name), name) for name in SEVERITIES[:2] if name in severities]
        if counts:
            return f"The set-up of the quotas has {listed(counts)}."
        if self.verdict == "clear":
            return "The quotas agree with the hardware, and with each other."
        return "The input shows no fault in the quotas, but it is not enough to rule one out."

    @property
    def next(self) -> list[str]:
        return list(dict.fromkeys(command for check in self._diagnosis.unknowns for command in check.next))


def _audit(case: Case) -> Diagnosis:
    found: list[Conclusion] = []
    policies = [system.quotas for system in case.systems if system.quotas and system.quotas.setup]
    for policy in policies:
        if policy.setup and ((setup := policy.setup(case)).references or policy.tree(case).quotas):
            found += _of_one_system(case, policy, setup)
    if not found:
        commands = [policy.command for policy in policies]
        found.append(GateCheck("queue", "unknown", None, "The input has no quota or queue.", next=commands))
    namespaces = (None, case.facts.namespace) if case.facts.namespace else None
    reasons = (item for item in found if isinstance(item, Reason))
    kept = [reason for reason in reasons if namespaces is None or reason.subject.namespace in namespaces]
    kept.sort(key=lambda reason: SEVERITIES.index(reason.severity))
    checks = [item for item in found if isinstance(item, GateCheck)]
    return Diagnosis([word(reason, case.systems) for reason in kept], [*checks, *lost_input(case)])


def _of_one_system(case: Case, policy: QuotaPolicy, setup: QuotaSetup) -> Iterator[Conclusion]:
    quotas = policy.tree(case).quotas
    yield GateCheck("queue", "passed", None, "Its quotas were audited.")
    dangling = [found for reference in setup.references for found in names.dangling(case, reference)]
    yield from dangling
    yield from setup.faults
    yield from _not_applied(case, [quota.source for quota in quotas if quota.source])
    sources = (*(quota.source for quota in quotas), *(each.source for each in setup.references))
    for obj in dict.fromkeys(filter(None, sources)):
        yield from names.misspelt_fields(case, obj)
    own: list[Reason] = []
    for allotment in setup.allotments:
        own += [*amounts.beyond_its_limit(allotment), *amounts.out_of_reach(case, allotment)]
    yield from amounts.across_flavors(own)
    yield from amounts.beyond_the_parent(setup.allotments)

    if not (case.facts.covers("Node") and nodes(case).offer_known("nvidia.com/gpu").all()):
        reason = "The input does not list all nodes with their resources, so no quota is held against them."
        yield GateCheck("node", "unknown", None, reason, next=[kubectl("get", "nodes", "-o", "yaml")])
        return
    may_grow = any(system.growth and system.growth(case, {}, {}) for system in case.systems)
    for selection in setup.selections:
        yield from names.selects_no_node(case, selection, may_grow=may_grow)
    for quota in quotas:
        yield from names.misspelt_resources(case, quota)
    # A ResourceQuota promises nothing, and neither does a quota for nodes that are still to come.
    severity: Severity = "info" if policy.namespaced or may_grow else "warning"
    spelt_right = [each for each in setup.allotments if not gpu_meant(case, each.resource)]
    yield from amounts.beyond_the_hardware(case, spelt_right, severity)
    kinds = {(quota.source.kind, quota.source.group) for quota in quotas if quota.source}
    are_all_seen = kinds and all(case.facts.covers(kind, group=group) for kind, group in kinds)
    if are_all_seen and not policy.namespaced and not any(isinstance(each, GateCheck) for each in dangling):
        yield from amounts.out_of_use(case, setup)


def _not_applied(case: Case, sources: Sequence[Obj]) -> Iterator[GateCheck]:
    """Beside the cluster's own object, a manifest of the same name does not count."""
    for current in dict.fromkeys(sources):
        for draft in case.objects.revisions(current)[:-1]:
            if draft.proposal and sets_more(draft.get("spec"), current.get("spec")):
                reason = (
                    f"{draft.ref} was audited as in {current.source}. To audit {draft.source}, give it alone."
                )
                yield GateCheck("queue", "unknown", None, reason)


def _corrections(case: Case, reason: Reason) -> list[Fix]:
    """Only a misspelt name has one right value. How to share GPUs out is for the admin to say."""
    fields = reason.fields
    if not (fields.get("meant") and "path" in fields):
        return []
    step = set_fields(fields["target"], {fields["path"]: fields["meant"]})
    fix = Fix(f"Write {fields['meant']} in {reason.subject}", [step], "cluster admin", kind="edit-queue")
    return [render_fix(case, [], fix, [])]
