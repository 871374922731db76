"""What a ResourceQuota charges for the PersistentVolumeClaims that are submitted along with a job."""

from __future__ import annotations

from collections.abc import Iterable

from gpuscope.core.objects import Obj, dig
from gpuscope.core.refs import Ref
from gpuscope.core.vectors import added
from gpuscope.engine.quotas import Charge
from gpuscope.kubernetes.admission.charges import claim_charge
from gpuscope.kubernetes.admission.quotas import ResourceQuota
from gpuscope.kubernetes.podsets import PodSet
from gpuscope.kubernetes.workloads.fields import mapping, records

_CLAIM = "PersistentVolumeClaim"


def submitted_claims(quota: ResourceQuota, pods: PodSet) -> list[Obj]:
    """Those that the pods mount, and of which the input has only a manifest."""
    if quota.scopes or not quota.case.objects.of(_CLAIM):
        return []
    names = (
        dig(volume, "persistentVolumeClaim", "claimName") for volume in records(pods.pod, "spec", "volumes")
    )
    refs = dict.fromkeys(Ref(_CLAIM, pods.ref.namespace, name) for name in names if name)
    return [claim for claim in map(quota.case.objects.get, refs) if claim and claim.proposal]


def charge_of(claims: Iterable[Obj]) -> Charge:
    return added(claim_charge(mapping(claim.body, "spec")) for claim in claims)


def is_surely_new(quota: ResourceQuota, claim: Obj) -> bool:
    """Otherwise it may have been applied before, and be part of the quota's use."""
    if quota.case.facts.covers(_CLAIM, claim.namespace):
        return True
    return any(cell in quota.caps and quota.in_use(cell, {}) < n for cell, n in charge_of([claim]).items())
