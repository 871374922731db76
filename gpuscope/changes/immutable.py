"""What the API server refuses to change in a workload that exists."""

from __future__ import annotations

from collections.abc import Iterator

from gpuscope.changes.patches import sets_more
from gpuscope.core.objects import Obj
from gpuscope.engine.case import Case
from gpuscope.kubernetes.submission.field_errors import FieldError

#: By kind of the group `apps`, each field with its default.
_IMMUTABLE: dict[str, dict[str, object]] = {
    **{kind: {"selector": {}} for kind in ("Deployment", "ReplicaSet", "DaemonSet")},
    "StatefulSet": {"selector": {}, "podManagementPolicy": "OrderedReady", "volumeClaimTemplates": []},
}


def immutable_changes(cluster: Case, new: Obj) -> Iterator[FieldError]:
    old = cluster.objects.get(new.ref, new.group) if new.group == "apps" else None
    if old is None or old.partial or old.proposal:
        return
    fault = f"cannot be changed while the {old.kind} exists; delete that first, or use a new name"
    for field, default in _IMMUTABLE.get(old.kind, {}).items():
        wanted, present = (each.get("spec", field, default=default) for each in (new, old))
        # The server fills in parts of a claim, so only a missing one shows that something was taken out.
        is_less = len(wanted) < len(present) if isinstance(present, list) else sets_more(present, wanted)
        if sets_more(wanted, present) and new.get("spec", field) is not None:
            yield FieldError(("spec", field), fault)
        elif is_less:
            yield FieldError(("spec", field), fault, unless="kubectl apply did not set what is left out")
