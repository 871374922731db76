"""The shape of a system: what one scheduler or operator adds to gpuscope."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, cached_property
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from gpuscope.engine.keys import Keys
from gpuscope.inputs.shapes.allow_list import AllowList, StoredFields
from gpuscope.messages.catalog import CATALOGS, Entry, load_catalog

if TYPE_CHECKING:
    import pandas as pd

    from gpuscope.core.findings import Accounts, Conclusion, Finding
    from gpuscope.core.fixes import Candidate
    from gpuscope.core.objects import Json, Obj, ObjectStore
    from gpuscope.core.reasons import Reason
    from gpuscope.core.tables import Schema
    from gpuscope.engine.case import Case
    from gpuscope.engine.cycle import Grouping
    from gpuscope.engine.intake import Intake
    from gpuscope.engine.logs import LogFormat
    from gpuscope.engine.own_cluster import OwnCluster
    from gpuscope.engine.quotas import QuotaPolicy
    from gpuscope.engine.sharing import Sharing
    from gpuscope.engine.supersession import SupersessionRule
    from gpuscope.engine.topology import TopologyRequest
    from gpuscope.engine.vocabulary import Vocabulary
    from gpuscope.engine.workloads import WorkloadKind
    from gpuscope.inputs.documents import Document
    from gpuscope.inputs.kinds import ApiKind, Program
    from gpuscope.messages.matcher import Grammar


class Growth(NamedTuple):
    """An autoscaler that could add nodes."""

    autoscaler: str
    #: False if every node that it can add is like one that exists.
    adds_new_kinds: bool
    #: Prints its state.
    command: str


class AutomaticGroups(NamedTuple):
    """The groups that a controller makes for pods which name none. Each is deleted with its owner."""

    kind: ApiKind
    #: The annotation that the controller then gives the pods, and a pattern for its value.
    annotation: str
    name: str


class System(msgspec.Struct, frozen=True, eq=False, dict=True):
    """Every part is optional. A package's `system.py` names its parts, and the registry lists it."""

    name: str
    #: Where its `catalog*.toml` and `phrases.toml` are.
    folder: Path | None = None
    #: The API kinds to list from a live cluster, and to recognise in kubectl's text.
    kinds: Sequence[ApiKind] = ()
    #: Which of their fields, and which annotations and configuration files, are stored.
    stored: StoredFields = msgspec.field(default_factory=StoredFields)
    programs: Sequence[Program] = ()
    #: The metrics to ask a Prometheus for.
    metrics: Sequence[str] = ()
    #: What is understood of its labels, annotations and configuration.
    vocabularies: Sequence[Vocabulary] = ()

    #: Each takes what it knows from a document, and says whether it knew anything.
    readers: Sequence[Callable[[Document, Intake], bool]] = ()
    #: Runs after the last document, to reconcile what its readers left in `Intake.drafts`.
    finish: Callable[[Intake], None] | None = None
    log_formats: Sequence[LogFormat] = ()
    #: Reads a message that is more than its entries one after another, such as a count of nodes by reason.
    grammar: Grammar | None = None
    #: Turns its statements into reasons about jobs, in place of `diagnosis/reported.py`.
    reports: Callable[[Case], Iterable[Reason]] | None = None
    #: When its complaints are over.
    supersession_rules: Sequence[SupersessionRule] = ()

    workload_kinds: Sequence[WorkloadKind] = ()
    #: The ResourceClaimTemplates that its controllers will make for objects that are still manifests.
    claim_templates: Sequence[Callable[[Case], Iterable[Obj]]] = ()
    keys: Keys = msgspec.field(default_factory=Keys)
    automatic_groups: AutomaticGroups | None = None
    #: The `schedulerName`s that it serves.
    schedulers: Sequence[str] = ()
    #: The names under which it reports events, other than those.
    reporters: Sequence[str] = ()
    #: Its scheduler checks a node's room before any other rule, so a node that a rule refuses has room.
    checks_room_first: bool = False
    #: Its scheduler's checks of a pod against the nodes, beyond kube-scheduler's: one more of `fit.CHECKS`.
    own_filters: Callable[[Any], Iterable[Any]] | None = None
    #: The fields of a pod's spec for which its scheduler runs no filter.
    ignored_fields: Sequence[str] = ()
    quotas: QuotaPolicy | None = None
    #: Its ways of sharing a GPU between pods.
    sharing: Sequence[Sharing] = ()
    #: Whether it could add nodes for a pod that asks for these amounts.
    growth: Callable[[Case, Json, Mapping[str, float]], Growth | None] | None = None
    #: Tolerations that it will add to a PodSet's pods before they reach the node gate.
    added_tolerations: Callable[[Case, Any], Sequence[Json]] | None = None

    #: How it starts a PodSet of one of its groups. Its own rules judge those that have a gang minimum.
    grouping: Callable[[Case, Any], Grouping | None] | None = None
    #: What it makes of the wishes for racks of a job, given by its PodSets. None if it has no say.
    topology: Callable[[Case, Any], TopologyRequest | None] | None = None
    tables: Mapping[Schema, Callable[[Case], pd.DataFrame]] = msgspec.field(default_factory=dict)
    rules: Sequence[Callable[[Case], Iterable[Conclusion | Accounts]]] = ()
    #: Each is offered every finding, and lazily proposes changes for those that it knows.
    fixers: Sequence[Callable[[Case, Finding], Iterable[Candidate]]] = ()

    #: Which objects of a snapshot no longer count beside those of later input, though that lacks them.
    outdated: Callable[[ObjectStore, ObjectStore], Iterable[Obj]] | None = None
    #: Its nodes and work outside Kubernetes, for what-if. It gives None if the input has none.
    own_cluster: Callable[[Case], OwnCluster | None] | None = None

    @cached_property
    def entries(self) -> Sequence[Entry]:
        paths = sorted(self.folder.glob(CATALOGS)) if self.folder else []
        return [entry for path in paths for entry in load_catalog(path, self.name)]


def allow_list_of(systems: Sequence[System]) -> AllowList:
    return _allow_list(tuple(systems))


@cache
def _allow_list(systems: tuple[System, ...]) -> AllowList:
    return AllowList(system.stored for system in systems)


def keys_of(systems: Sequence[System]) -> Keys:
    """Those of all the systems together."""
    return _keys(tuple(systems))


@cache
def _keys(systems: tuple[System, ...]) -> Keys:
    by_field = zip(Keys(), *(system.keys for system in systems), strict=True)
    return Keys(*(tuple(chain.from_iterable(keys)) for keys in by_field))
