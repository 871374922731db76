"""What the bound pods hold on each node."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuscope.core.memo import memoized
from gpuscope.core.refs import Ref
from gpuscope.core.resources import CLASS_RESOURCE, is_extended, is_gpu
from gpuscope.engine.case import Case, derived, original
from gpuscope.engine.state import Ints, Mask
from gpuscope.kubernetes.cluster.nodes import by_resource, flags, nodes
from gpuscope.kubernetes.cluster.pods import pods
from gpuscope.kubernetes.requests import held_while_resizing
from gpuscope.kubernetes.versions import behaviour

if TYPE_CHECKING:
    from gpuscope.kubernetes.dra.accounts import Account


class ClusterUsage:
    """Arrays over `nodes.names`, in kube-scheduler's units. Do not change them.

    Where `usage_known` is false, `requested` is only what the input shows, so `free` is an upper bound.
    The cards of a DRA driver are a resource with the driver's name.
    """

    def __init__(self, case: Case, leaving: Ints | None = None) -> None:
        self.case = case
        self.nodes, self.pods = nodes(case), pods(case)
        self.names = self.nodes.names
        self.behaviour = behaviour(case.facts.versions.get("kubernetes"))
        #: The input has every pod, with its labels and ports.
        self.pods_known = case.facts.covers("Pod") and not (self.pods.partial & self.pods.live).any()
        positions = np.array(
            [*(self.nodes.position.get(n, -1) for n in self.pods.pools.node_names.meanings), -1]
        )
        #: For each pod, the position of the node on which it holds room, or -1.
        self.node_of: Ints = np.where(self.pods.live, positions[self.pods.node_name], -1)
        #: For each pod without a node, the node that preemption is clearing for it, or -1.
        self.nominated_to: Ints = np.where(
            self.pods.live & (self.pods.node_name < 0), positions[self.pods.nominated_name], -1
        )
        if leaving is not None:
            self.node_of[leaving] = -1
        #: Positions in `pods` of the bound pods.
        self.bound: Ints = np.flatnonzero(self.node_of >= 0)
        self.memo: dict[object, Any] = {}
        self._requested: dict[str, Ints] = {}
        self._free: dict[str, Ints] = {}

    def without(self, leaving: Ints) -> ClusterUsage:
        """The cluster once the pods at these positions have gone."""
        return ClusterUsage(self.case, leaving)

    @property
    def resources(self) -> list[str]:
        """All that a node offers or a pod asks for."""
        return sorted({*self.nodes.allocatable, *self.pods.resources, *self._stated, *self.drivers})

    def allocatable(self, resource: str) -> Ints:
        offered, by_devices = self.nodes.offered(resource), self.by_devices(resource)
        return np.where(by_devices.nodes, by_devices.allocatable, offered) if by_devices else offered

    @cached_property
    def drivers(self) -> dict[str, Account]:
        if not self.case.objects.of("ResourceSlice"):
            return {}
        # DRA builds on this package.
        from gpuscope.kubernetes.dra.accounts import driver_accounts

        return driver_accounts(self.case)

    @memoized
    def by_devices(self, resource: str) -> Account | None:
        """Where DRA devices stand for a resource: a driver's cards, or an extended one that a class backs."""
        if not (is_extended(resource) and self.case.objects.of("DeviceClass")):
            return self.drivers.get(resource)
        from gpuscope.kubernetes.dra.accounts import backed_account

        return backed_account(self.case, resource)

    def may_be_backed(self, resource: str) -> Mask:
        """The nodes with DRA GPUs that a class which is not in the input may offer as this resource."""
        found = self.nodes.none()
        # Whether a class's implicit name asks for its devices depends on the release and a feature gate.
        named = Ref("DeviceClass", None, resource.removeprefix(CLASS_RESOURCE))
        is_implicit = resource.startswith(CLASS_RESOURCE) and self.case.objects.get(named)
        is_unseen = is_gpu(resource) and not self.case.facts.covers("DeviceClass")
        if (is_implicit or is_unseen) and not self.by_devices(resource):
            for driver in filter(is_gpu, self.drivers):
                found |= self.drivers[driver].nodes & (self.nodes.offered(resource) <= 0)
        return found

    def requested(self, resource: str) -> Ints:
        if resource not in self._requested:
            used = self._counted(resource)
            if resource in self._stated:
                change = used - self._counted_at_first(resource)
                used = np.where(self._uses_stated, np.maximum(self._stated[resource] + change, used), used)
            if by_devices := self.by_devices(resource):
                used = np.where(by_devices.nodes, by_devices.requested, used)
            self._requested[resource] = used
        return self._requested[resource]

    def free(self, resource: str) -> Ints:
        """Negative where the node is overcommitted."""
        if resource not in self._free:
            self._free[resource] = self.allocatable(resource) - self.requested(resource)
        return self._free[resource]

    @cached_property
    def usage_known(self) -> Mask:
        return self._fully_counted | self._uses_stated

    def per_node(self, chosen: Mask, weights: Ints | None = None) -> Ints:
        """How many of the chosen pods are bound to each node, or the sum of their weights."""
        # Pods without a node add to a last place, which is dropped.
        total = np.zeros(len(self.nodes) + 1, np.int64)
        np.add.at(total, self.node_of, chosen * (1 if weights is None else weights))
        return total[:-1]

    def pods_on(self, node: int) -> Ints:
        """Positions in `pods` of those bound to the node at this position."""
        order, starts = self._by_node
        return order[starts[node] : starts[node + 1]]

    def held(self, resource: str) -> Ints:
        """What each pod holds if it is bound: its request, or more during a resize."""
        if resource in self.drivers:
            from gpuscope.kubernetes.dra.holdings import holdings

            return holdings(self.case).of_driver(resource)
        held = self.pods.request(resource)
        if self.by_devices(resource):
            from gpuscope.kubernetes.dra.accounts import backed_holdings

            held = backed_holdings(self.case, resource)
        if self._resizing and resource != "pods":
            held = held.copy()
            held[list(self._resizing)] = [amounts.get(resource, 0) for amounts in self._resizing.values()]
        return held

    def held_by(self, pod: int, drivers: Iterable[str] = ()) -> dict[str, int]:
        """What the bound pod at this position holds, with its devices of these DRA drivers."""
        names = {*self.pods.requests_of(pod), *drivers, "pods"}
        return {name: int(self.held(name)[pod]) for name in names}

    @cached_property
    def _resizing(self) -> dict[int, dict[str, int]]:
        shapes = flags(shape.resizing for shape in self.pods.pools.shapes.meanings)
        if not (self.behaviour.counts_resizes and shapes.any()):
            return {}
        found = np.flatnonzero(shapes[self.pods.shape]).tolist()
        return {index: held_while_resizing(self.pods.objects[index].body) for index in found}

    @cached_property
    def _by_node(self) -> tuple[Ints, Ints]:
        order = self.bound[np.argsort(self.node_of[self.bound], kind="stable")]
        return order, np.searchsorted(self.node_of[order], np.arange(len(self.nodes) + 1))

    def _counted(self, resource: str) -> Ints:
        return self.per_node(self.pods.live, self.held(resource))

    @cached_property
    def _fully_counted(self) -> Mask:
        if not self.case.facts.covers("Pod"):
            return self.nodes.none()
        running_somewhere = self.pods.partial & (self.pods.node_name < 0) & self.pods.in_phase("Running")
        known: Mask = (self.per_node(~self.pods.requests_known) == 0) & ~running_somewhere.any()
        return known

    @cached_property
    def _uses_stated(self) -> Mask:
        stated = flags(record.stated_use is not None for record in self.nodes.records)
        return stated & (~self._fully_counted | self.made_up) if stated.any() else stated

    @cached_property
    def made_up(self) -> Mask:
        """The nodes that a what-if added. They state what their daemons take, since those have no pods."""
        real = nodes(original(self.case)).position
        return flags(name not in real for name in self.names)

    @cached_property
    def _stated(self) -> dict[str, Ints]:
        if not self._uses_stated.any():
            return {}
        return by_resource([record.stated_use or {} for record in self.nodes.records])

    def _counted_at_first(self, resource: str) -> Ints:
        """What the pods in the input held before any what-if, which the stated totals include."""
        first = cluster(original(self.case))
        counted = np.append(first._counted(resource), 0)
        return counted[[first.nodes.position.get(name, -1) for name in self.names]]


@derived()
def cluster(case: Case) -> ClusterUsage:
    return ClusterUsage(case)
