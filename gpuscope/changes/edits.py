"""The arguments of `Scope.what_if`, checked and carried out in a fixed order."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, TypeVar

import msgspec

from gpuscope.changes import whatif
from gpuscope.changes.manifests import Manifest, read_manifest, with_manifest
from gpuscope.changes.priority import change_priority
from gpuscope.changes.resource_names import check_limited
from gpuscope.changes.rolling_update import rolled_out
from gpuscope.changes.steps import apply_steps, joined
from gpuscope.changes.user_patches import cleaned, scaled_down, with_patch
from gpuscope.core.errors import InputError, QuantityError
from gpuscope.core.fixes import Fix, Step
from gpuscope.core.objects import Json
from gpuscope.core.quantities import parse_quantity
from gpuscope.diagnosis.names import object_named
from gpuscope.engine.case import Case
from gpuscope.engine.quotas import QuotaChange

__all__ = ["Amounts", "Edits", "Manifest", "Names", "carry_out"]

Amounts = Mapping[str, float | str]
Names = str | Iterable[str]
T = TypeVar("T")
_EXAMPLES = {
    "patch": '{"train": {"spec": {"suspend": False}}}',
    "add_nodes": '{"gpu-0": 2}',
    "quota": '{"research": {"nvidia.com/gpu": 16}}',
    "guarantee": '{"research": {"nvidia.com/gpu": 4}}',
    "weight": '{"research": 2}',
    "requests": '{"train": {"memory": "64Gi"}}',
    "replicas": '{"train": 2}',
    "priority": '{"train": "urgent"}',
}


class Edits(msgspec.Struct, frozen=True):
    fixes: Sequence[Fix | Step]
    apply: Manifest | None
    patch: Mapping[str, Sequence[Json] | Json] | None
    remove: Names
    add_nodes: Mapping[str, int] | None
    uncordon: Names
    cordon: Names
    drain: Names
    quota: Mapping[str, Amounts] | None
    guarantee: Mapping[str, Amounts] | None
    weight: Mapping[str, int] | None
    requests: Mapping[str, Amounts] | None
    replicas: Mapping[str, int] | None
    priority: Mapping[str, int | str] | None


def carry_out(start: Case, edits: Edits) -> Case:
    case = apply_steps(start, ())
    for fix in edits.fixes:
        case = apply_steps(case, _steps(case, fix))
    if edits.apply is not None:
        case = scaled_down(case, with_manifest(case, read_manifest(edits.apply)))
    for name, patch in _by_name("patch", edits.patch):
        case = scaled_down(case, with_patch(case, object_named(case, name), patch))
    for name in _names("remove", edits.remove):
        case = whatif.remove(case, name)
    for name, count in _by_name("add_nodes", edits.add_nodes):
        case = whatif.add_nodes(case, name, _count(count))
    for name in _names("uncordon", edits.uncordon):
        case = whatif.set_cordon(case, name, False)
    for name in _names("cordon", edits.cordon):
        case = whatif.set_cordon(case, name, True)
    for name in _names("drain", edits.drain):
        case = whatif.drain(case, name)
    for change in _quota_changes(edits):
        if change.resource:
            check_limited(case, change.resource)
        case = whatif.change_quotas(case, [change])
    for name, amounts in _by_name("requests", edits.requests):
        case = whatif.change_requests(case, name, _amounts(name, amounts, unlimited=False))
    for name, count in _by_name("replicas", edits.replicas):
        case = whatif.change_replicas(case, name, _count(count))
    for name, priority in _by_name("priority", edits.priority):
        case = change_priority(case, name, _priority(priority))
    untouched = set(start.objects.of("Deployment"))
    return rolled_out(case, (obj.ref for obj in case.objects.of("Deployment") if obj not in untouched))


def _steps(case: Case, fix: Fix | Step) -> Sequence[Step]:
    if not isinstance(fix, Fix | Step):
        raise TypeError(
            f"what_if takes a Fix or a Step by position, such as finding.fixes[0], not {type(fix).__name__}. "
            "Other changes have keywords."
        )
    if isinstance(fix, Fix) and not fix.steps:
        raise InputError(f"This fix is advice that the model cannot try: {fix.summary}")
    return [cleaned(case, step) for step in joined(fix.steps if isinstance(fix, Fix) else [fix])]


def _names(argument: str, names: Names | None) -> list[str]:
    given = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if names is not None and not all(isinstance(name, str) and name for name in given):
        raise InputError(f"{argument} takes a name, or a list of names.")
    return list(dict.fromkeys(name for name in given if isinstance(name, str)))


def _by_name(argument: str, given: Mapping[str, T] | None) -> Iterable[tuple[str, T]]:
    if given is None:
        return ()
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise InputError(f"{argument} takes a dict by name, such as {argument}={_EXAMPLES[argument]}.")
    return given.items()


def _count(value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < 0:
        raise InputError(f"{value!r} is not a count: give a whole number, 0 or more.")
    return int(value)


def _priority(value: Any) -> int | str:
    if isinstance(value, str) and value:
        return value
    if isinstance(value, bool) or not hasattr(value, "__index__") or not -(2**31) <= value <= 10**9:
        raise InputError(
            f"{value!r} is not a priority: give a class's name, or a whole number up to a billion."
        )
    return int(value)


def _amounts(name: str, amounts: Amounts, unlimited: bool) -> dict[str, float]:
    if not isinstance(amounts, Mapping) or not all(isinstance(key, str) for key in amounts):
        raise InputError(f'Give the amounts of {name} by resource, such as {{"nvidia.com/gpu": 2}}.')
    parsed = {}
    for resource, value in amounts.items():
        try:
            parsed[resource] = math.inf if unlimited and value == math.inf else float(parse_quantity(value))
        except QuantityError as error:
            raise InputError(f"{resource} of {name}: {error}.") from None
        if parsed[resource] < 0:
            raise InputError(f"{resource} of {name} cannot be negative.")
    return parsed


def _quota_changes(edits: Edits) -> Iterator[QuotaChange]:
    for name, amounts in _by_name("quota", edits.quota):
        for resource, value in _amounts(name, amounts, unlimited=True).items():
            yield _quota_change(name, "limit", resource, value)
    for name, amounts in _by_name("guarantee", edits.guarantee):
        for resource, value in _amounts(name, amounts, unlimited=False).items():
            yield _quota_change(name, "guarantee", resource, value)
    for name, weight in _by_name("weight", edits.weight):
        yield _quota_change(name, "weight", None, _count(weight))


def _quota_change(
    name: str, column: Literal["limit", "guarantee", "weight"], resource: str | None, value: float
) -> QuotaChange:
    namespace, _, queue = name.rpartition("/")
    resource, _, flavor = (resource or "").partition(" in ")
    return QuotaChange(queue, column, value, resource or None, namespace or None, flavor or None)
