"""How Volcano's releases differ in what they admit."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal

#: Major, minor, patch, and 0 for a pre-release or 1 for the release.
Version = tuple[int, int, int, int]
Trait = Literal[
    "zeroes unlisted scalars",
    "enforces pods",
    "compares only what is asked",
    "elastic by resource",
    "counts nodes that are not ready",
    "checks queue state",
    "counts vGPU memory",
    "node groups by the PodGroup's queue",
    "root is unlimited",
    "inqueue net of allocated",
    "refuses the pods of a closed queue",
    "reserves each task's minimum first",
    "reads group-min-member",
    "protects the root queue",
    "opens a Closing queue on Command",
]


def parse_version(text: str) -> Version | None:
    found = re.match(r"v?(\d{1,3})\.(\d{1,3})(?:\.(\d{1,3}))?(-(?i:alpha|beta|rc))?", text.strip())
    return (int(found[1]), int(found[2]), int(found[3] or 0), 0 if found[4] else 1) if found else None


FIRST: Version = (0, 0, 0, 0)
LAST: Version = (999, 0, 0, 0)
PODS_DEFECT: Version = (1, 9, 0, 0)

#: From which version, and up to but not including which.
_TRAITS: dict[Trait, tuple[tuple[Version, Version], ...]] = {
    "zeroes unlisted scalars": ((FIRST, (1, 8, 2, 0)), (PODS_DEFECT, (1, 9, 0, 1))),
    "enforces pods": (((1, 8, 2, 0), (1, 10, 0, 1)),),
    "compares only what is asked": (((1, 10, 0, 1), LAST),),
    "elastic by resource": (((1, 9, 1, 0), (1, 10, 0, 0)), ((1, 10, 1, 0), LAST)),
    "counts nodes that are not ready": (((1, 11, 0, 0), LAST),),
    "checks queue state": (((1, 12, 0, 0), LAST),),
    "counts vGPU memory": (((1, 13, 0, 0), LAST),),
    "node groups by the PodGroup's queue": (((1, 13, 0, 0), LAST),),
    "root is unlimited": (((1, 14, 2, 0), LAST),),
    "inqueue net of allocated": (((1, 15, 0, 0), LAST),),
    "refuses the pods of a closed queue": (((1, 7, 0, 0), (1, 12, 0, 0)),),
    "reserves each task's minimum first": (((1, 10, 0, 0), LAST),),
    "reads group-min-member": (((1, 12, 0, 0), LAST),),
    "protects the root queue": (((1, 14, 2, 0), LAST),),
    "opens a Closing queue on Command": (((1, 11, 0, 0), LAST),),
}

#: One release for each set of traits, the newest first.
KNOWN = (
    *("1.15.1", "1.14.4", "1.13.0", "1.12.0", "1.11.0", "1.10.1", "1.10.0"),
    *("1.9.1", "1.9.0", "1.9.0-alpha.0", "1.8.2", "1.8.1", "1.7.0"),
)


@dataclass(frozen=True)
class Release:
    name: str
    version: Version
    #: False if the input does not name it, so that it was inferred or assumed.
    stated: bool = False

    @classmethod
    def named(cls, name: str, stated: bool = False) -> Release | None:
        version = parse_version(name)
        return cls(name.removeprefix("v"), version, stated) if version else None

    def has(self, trait: Trait) -> bool:
        return any(since <= self.version < until for since, until in _TRAITS[trait])

    def ignores(self, resource: str) -> bool:
        """Whether queues never refuse a job for this resource."""
        if resource == "pods":
            return not self.has("enforces pods")
        if resource in ("volcano.sh/vgpu-memory", "volcano.sh/vgpu-cores"):
            return not self.has("counts vGPU memory")
        return resource == "volcano.sh/vgpu-memory-percentage"


def known_releases() -> list[Release]:
    return [release for name in KNOWN if (release := Release.named(name))]


def zeroing_builds(resource: str) -> str:
    """The builds that turn this resource into 0 when a capability leaves it out."""
    window = "v1.9.0-alpha.0 and master builds from 2023-11-20 to 2024-05-08"
    return f"Volcano {window}" if resource == "pods" else f"Volcano up to v1.8.1, {window}"
