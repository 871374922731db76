"""Checks of the pod against other pods: topology spread, affinity and anti-affinity."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuscope.core.objects import Json
from gpuscope.core.refs import Ref
from gpuscope.systems.kube.cluster import Cluster, Ints, Mask
from gpuscope.systems.kube.cluster.labels import Requirement, requirements, selects, text
from gpuscope.systems.kube.cluster.pods import NAMESPACE
from gpuscope.systems.kube.fit.placement import REQUIRED, selected, tainted
from gpuscope.systems.kube.fit.probe import GET_NODES, GET_PODS, Answer, Doubt, Probe, Refusal, doubt_pod

_SPREAD = "node(s) didn't match pod topology spread constraints"
_NAMESPACE_NAME = "kubernetes.io/metadata.name"
_NOTHING = Requirement(NAMESPACE, "In")


class Term(NamedTuple):
    """Pods, chosen by labels and namespace, and the node label whose values are the domains."""

    parts: tuple[Requirement, ...]
    key: str

    def __str__(self) -> str:
        return ", ".join(str(part) for part in self.parts if part.key != NAMESPACE) or "any labels"

    def selects(self, probe: Probe) -> bool:
        return selects(self.parts, probe.labels | {NAMESPACE: probe.namespace})


def _selector(written: Json, labels: Mapping[str, Any]) -> tuple[Requirement, ...]:
    if written.get("labelSelector") is None:
        return (_NOTHING,)
    merged = [
        Requirement(key, operator, (text(labels[key]),))
        for field, operator in (("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn"))
        for key in written.get(field) or ()
        if key in labels
    ]
    return tuple(dict.fromkeys((*requirements(written["labelSelector"]), *merged)))


def _term(cluster: Cluster, written: Json, namespace: str, labels: Mapping[str, Any]) -> Term:
    names, selector = list(written.get("namespaces") or ()), written.get("namespaceSelector")
    parts = _selector(written, labels)
    if selector is not None:
        if not (wanted := requirements(selector)):
            return Term(parts, written["topologyKey"])
        known = {namespace, *cluster.pods.pools.labels.column(NAMESPACE)[1]}
        known |= {obj.name for obj in cluster.case.objects.of("Namespace")}
        names += [name for name in sorted(known) if selects(wanted, _namespace_labels(cluster, name))]
    elif not names:
        names = [namespace]
    return Term((*parts, Requirement(NAMESPACE, "In", tuple(names))), written["topologyKey"])


def _namespace_labels(cluster: Cluster, name: str) -> Json:
    found = cluster.case.objects.get(Ref("Namespace", None, name))
    return {_NAMESPACE_NAME: name, **(found.get("metadata", "labels", default={}) if found else {})}


def own_terms(probe: Probe, field: str) -> list[Term]:
    """The pod's required `podAffinity` or `podAntiAffinity`."""
    written = probe.spec("affinity", field, REQUIRED) or ()
    return [_term(probe.cluster, term, probe.namespace, probe.labels) for term in written]


def _matching(cluster: Cluster, parts: Sequence[Requirement], *, terminating: bool = True) -> Ints:
    """How many bound pods on each node have these labels."""
    if (key := ("by label set",)) not in cluster.memo:
        order = cluster.bound[np.argsort(cluster.pods.label_set[cluster.bound], kind="stable")]
        cluster.memo[key] = order, cluster.pods.label_set[order]
    order, label_sets = cluster.memo[key]
    wanted = np.flatnonzero(cluster.pods.pools.labels.meeting_all(parts))
    starts, ends = np.searchsorted(label_sets, wanted), np.searchsorted(label_sets, wanted, "right")
    sizes = ends - starts
    found = order[np.repeat(ends - sizes.cumsum(), sizes) + np.arange(sizes.sum())]
    if not terminating:
        found = found[~cluster.pods.terminating[found]]
    return np.bincount(cluster.node_of[found], minlength=len(cluster.nodes))


def per_domain(cluster: Cluster, key: str, counts: Ints) -> tuple[Ints, Ints]:
    """Each node's domain (-1 without the label), and the sum of counts in each, with a final 0 for -1."""
    domains, values = cluster.nodes.labels.column(key)
    labelled = domains >= 0
    return domains, np.bincount(domains[labelled], counts[labelled], len(values) + 1).astype(np.int64)


def _near(cluster: Cluster, key: str, counts: Ints) -> Mask:
    """The nodes that share a domain with any of the counted pods."""
    domains, totals = per_domain(cluster, key, counts)
    return totals[domains] > 0


class Spread(NamedTuple):
    """One DoNotSchedule constraint, with the pods that it counts now."""

    term: Term
    max_skew: int
    #: Each node's domain, each domain's pods, and whether the domain takes part.
    domains: Ints
    counts: Ints
    taking_part: Mask
    #: There are fewer domains than `minDomains`, so the smallest counts as empty.
    too_few: bool
    counts_itself: bool
    #: The nodes whose pods count.
    eligible: Mask

    def smallest(self, counts: Ints) -> int:
        if self.too_few:
            return 0
        return int(counts[self.taking_part].min(initial=2**31))

    def exceeded(self, counts: Ints) -> Mask:
        return counts[self.domains] + self.counts_itself - self.smallest(counts) > self.max_skew


def spreads(probe: Probe) -> list[Spread]:
    written = [
        c for c in probe.spec("topologySpreadConstraints") or () if c["whenUnsatisfiable"] == "DoNotSchedule"
    ]
    labelled = probe.nodes.labels.meeting_all(Requirement(c["topologyKey"], "Exists") for c in written)
    return [_spread(probe, constraint, labelled) for constraint in written]


def _spread(probe: Probe, written: Json, labelled: Mask) -> Spread:
    cluster, parts = probe.cluster, _selector(written, probe.labels)
    term = Term((*parts, Requirement(NAMESPACE, "In", (probe.namespace,))), written["topologyKey"])
    eligible = labelled.copy()
    if written.get("nodeAffinityPolicy") != "Ignore":
        eligible &= selected(probe).possibly
    if written.get("nodeTaintsPolicy") == "Honor":
        eligible &= ~tainted(probe)
    counted = term.parts if parts or probe.behaviour.empty_spread_selector_matches else (_NOTHING,)
    on_node = _matching(cluster, counted, terminating=False)
    if not probe.behaviour.spread_counts_whole_domain:
        on_node = on_node * eligible
    domains, counts = per_domain(cluster, term.key, on_node)
    blank = cluster.nodes.labels.column(term.key)[1].get("")
    if probe.behaviour.spread_counts_whole_domain and blank is not None:
        counts[blank] += on_node[domains < 0].sum()
    taking_part = per_domain(cluster, term.key, eligible.astype(np.int64))[1] > 0
    too_few = int(taking_part.sum()) < int(written.get("minDomains") or 0)
    return Spread(
        term,
        int(written["maxSkew"]),
        domains,
        counts * taking_part,
        taking_part,
        too_few,
        term.selects(probe),
        eligible,
    )


def _doubts(probe: Probe) -> Iterator[Doubt]:
    if not probe.cluster.pods_known:
        yield doubt_pod(probe, "the other pods are not all in the input", *GET_PODS)
    if not probe.nodes.labels_known.all():
        yield doubt_pod(probe, "the nodes' labels are not in the input", *GET_NODES)


def pod_topology_spread(probe: Probe) -> Iterator[Answer]:
    if not probe.spec("topologySpreadConstraints") or not (constraints := spreads(probe)):
        return
    doubts = list(_doubts(probe))
    yield from doubts
    passing = ~probe.nodes.none()
    for spread in constraints:
        key, labelled = spread.term.key, spread.domains >= 0
        missing = passing & ~labelled & probe.nodes.labels_known
        detail = f"It spreads over {key}, a label that these nodes lack."
        yield Refusal("pod-topology", f"{_SPREAD} (missing required label)", missing, detail=detail)
        passing &= labelled
        if not doubts:
            skewed = passing & spread.exceeded(spread.counts)
            detail = (
                f"Pods with {spread.term} may differ by {spread.max_skew} between values of {key}, "
                f"and the emptiest counts {spread.smallest(spread.counts)}."
            )
            yield Refusal("pod-topology", _SPREAD, skewed, detail=detail)
            passing &= ~skewed


def is_first_of_its_kind(probe: Probe, terms: Sequence[Term]) -> bool:
    """No pod meets its affinity yet, but it does itself, so it may start anywhere."""
    counts = _matching(probe.cluster, [part for term in terms for part in term.parts])
    nowhere = not any(_near(probe.cluster, term.key, counts).any() for term in terms)
    return nowhere and all(term.selects(probe) for term in terms)


def _attracted(probe: Probe, terms: Sequence[Term]) -> Mask:
    if is_first_of_its_kind(probe, terms):
        return probe.nodes.labels.meeting_all(Requirement(term.key, "Exists") for term in terms)
    counts = _matching(probe.cluster, [part for term in terms for part in term.parts])
    near: Mask = np.logical_and.reduce([_near(probe.cluster, term.key, counts) for term in terms])
    return near


def kept_off(probe: Probe, field: str) -> Mask:
    """The nodes that the pod's own `podAffinity` or `podAntiAffinity` rules out."""
    cluster, terms, refused = probe.cluster, own_terms(probe, field), probe.nodes.none()
    if field == "podAffinity":
        return ~_attracted(probe, terms) if terms else refused
    for term in terms:
        refused |= _near(cluster, term.key, _matching(cluster, term.parts))
    return refused


def _terms_of_others(cluster: Cluster) -> dict[tuple[str, str] | None, dict[Term, list[int]]]:
    """The nodes of the bound pods that have each anti-affinity term, filed under a label that it needs."""
    if "anti-affinity" not in cluster.memo:
        pods, pools = cluster.pods, cluster.pods.pools
        holders = cluster.bound[pods.anti_affinity[cluster.bound] >= 0]
        namespaces, names = pools.labels.column(NAMESPACE) if len(holders) else (holders, {})
        groups: dict[tuple[int, int], list[int]] = {}
        columns = (pods.anti_affinity[holders], namespaces[pods.label_set[holders]], cluster.node_of[holders])
        for written, namespace, node in zip(*(column.tolist() for column in columns), strict=True):
            groups.setdefault((written, namespace), []).append(node)
        filed: dict[tuple[str, str] | None, dict[Term, list[int]]] = {}
        namespace_names = list(names)
        for (written, namespace), at in groups.items():
            for item in pools.anti_affinities.meanings[written] or ():
                term = _term(cluster, item, namespace_names[namespace], {})
                needed = next(
                    ((p.key, p.values[0]) for p in term.parts if p.operator == "In" and len(p.values) == 1),
                    None,
                )
                filed.setdefault(needed, {}).setdefault(term, []).extend(at)
        cluster.memo["anti-affinity"] = filed
    found: dict[tuple[str, str] | None, dict[Term, list[int]]] = cluster.memo["anti-affinity"]
    return found


def repelled_by_others(probe: Probe) -> Iterator[tuple[Term, Mask]]:
    if filed := _terms_of_others(probe.cluster):
        labels = [(key, text(value)) for key, value in probe.labels.items()]
        for label in (None, (NAMESPACE, probe.namespace), *labels):
            for term, at in filed.get(label, {}).items():
                if term.selects(probe):
                    yield term, _near(probe.cluster, term.key, np.bincount(at, minlength=len(probe.nodes)))


def repelling_pods(probe: Probe, nodes: Mask) -> list[int]:
    """The bound pods whose anti-affinity keeps this one off any of these nodes."""
    cluster, pods = probe.cluster, probe.cluster.pods
    around = probe.nodes.none()
    for term, near in repelled_by_others(probe):
        around |= _near(cluster, term.key, (nodes & near).astype(np.int64))

    def repels(pod: int) -> bool:
        written = pods.pools.anti_affinities.meanings[pods.anti_affinity[pod]] or ()
        terms = (_term(cluster, item, pods.objects[pod].namespace or "default", {}) for item in written)
        here = cluster.node_of[pod]
        return any(t.selects(probe) and _near(cluster, t.key, nodes.astype(np.int64))[here] for t in terms)

    holders = cluster.bound[(pods.anti_affinity[cluster.bound] >= 0) & around[cluster.node_of[cluster.bound]]]
    return list(filter(repels, holders.tolist()))


def _selects_namespaces_by_label(probe: Probe) -> bool:
    written = (
        term for f in ("podAffinity", "podAntiAffinity") for term in probe.spec("affinity", f, REQUIRED) or ()
    )
    parts = (part for term in written for part in requirements(term.get("namespaceSelector") or {}))
    return any(part.key != _NAMESPACE_NAME for part in parts)


def inter_pod_affinity(probe: Probe) -> Iterator[Answer]:
    if _selects_namespaces_by_label(probe) and not probe.case.facts.covers("Namespace"):
        yield doubt_pod(
            probe, "the namespaces' labels are not in the input", "get", "namespaces", "-o", "yaml"
        )
        return
    wanted, avoided = own_terms(probe, "podAffinity"), own_terms(probe, "podAntiAffinity")
    doubts = list(_doubts(probe)) if wanted or avoided else []
    yield from doubts
    passing = ~probe.nodes.none()
    if wanted and not doubts:
        passing = _attracted(probe, wanted)
        detail = f"It must share a {wanted[0].key} with a pod that has {' and '.join(map(str, wanted))}."
        yield Refusal("pod-topology", "node(s) didn't match pod affinity rules", ~passing, detail=detail)
    for term in avoided:
        near = passing & _near(probe.cluster, term.key, _matching(probe.cluster, term.parts))
        detail = f"It may not share a {term.key} with a pod that has {term}."
        yield Refusal("pod-topology", "node(s) didn't match pod anti-affinity rules", near, detail=detail)
        passing = passing & ~near
    for term, near in repelled_by_others(probe):
        detail = f"Running pods will not share a {term.key} with a pod that has {term}."
        reason = "node(s) didn't satisfy existing pods anti-affinity rules"
        yield Refusal("pod-topology", reason, passing & near, detail=detail)
        passing = passing & ~near
