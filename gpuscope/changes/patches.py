"""The least that differs between two versions of an object."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, Literal, NamedTuple

from gpuscope.core.errors import InputError
from gpuscope.core.objects import FieldPath, Json, Obj, dig, pointer
from gpuscope.kubernetes.amounts import quantity


class Difference(NamedTuple):
    """For `append`, the path is the list's."""

    action: Literal["add", "replace", "remove", "append"]
    path: FieldPath
    value: Any = None

    @property
    def operation(self) -> Json:
        if self.action == "append":
            return {"op": "add", "path": pointer(*self.path, "-"), "value": self.value}
        value = {} if self.action == "remove" else {"value": self.value}
        return {"op": self.action, "path": pointer(*self.path), **value}


def patched(obj: Obj, operations: Sequence[Json]) -> Json:
    import jsonpatch
    import jsonpointer

    try:
        # Not deepcopy, which would keep the sharing that a YAML anchor makes.
        body: Json = jsonpatch.apply_patch(_copy(obj.body), _copy(list(operations)), in_place=True)
    except (jsonpatch.JsonPatchException, jsonpointer.JsonPointerException, TypeError) as error:
        raise InputError(f"The patch does not apply to {obj.ref}: {str(error)[:160]}") from None
    return body


def _copy(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _copy(item) for key, item in value.items()}
    return [_copy(item) for item in value] if isinstance(value, list) else value


def with_differences(old: Any, changes: Sequence[Difference]) -> Any:
    """A changed copy. Maps that it lacks on a path are added, and removing what it lacks changes nothing."""
    new = _copy(old)
    for action, path, value in changes:
        if action == "remove":
            if dig(new, *path) is not None:
                del dig(new, *path[:-1])[path[-1]]
            continue
        parent = new
        for key, below in pairwise(path):
            if dig(parent, key) is None:
                parent[key] = [] if isinstance(below, int) else {}
            parent = parent[key]
        items = dig(parent, path[-1], default=())
        parent[path[-1]] = _copy([*items, value] if action == "append" else value)
    return new


def differences(old: Any, new: Any, path: FieldPath = ()) -> Iterator[Difference]:
    """As deep as can be, so that what gpuscope did not keep of the real object is left alone."""
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in new.items():
            if old.get(key) is not None:
                yield from differences(old[key], value, (*path, key))
            elif value is not None:
                yield Difference("add", (*path, key), value)
        yield from (Difference("remove", (*path, key)) for key in old if key not in new)
    elif isinstance(old, list) and isinstance(new, list):
        yield from _in_list(old, new, path)
    else:
        yield Difference("replace", path, new)


def _in_list(old: list[Any], new: list[Any], path: FieldPath) -> Iterator[Difference]:
    if len(new) < len(old) and new == [item for item in old if item in new]:
        yield from (Difference("remove", (*path, at)) for at in range(len(old))[::-1] if old[at] not in new)
        return
    for position, (before, after) in enumerate(zip(old, new, strict=False)):
        yield from differences(before, after, (*path, position))
    yield from (Difference("append", path, item) for item in new[len(old) :])
    yield from (Difference("remove", (*path, at)) for at in range(len(new), len(old))[::-1])


def sets_more(new: Any, old: Any) -> bool:
    """What only `old` has may be the server's default, or be left in place by `kubectl apply`."""
    if isinstance(new, dict):
        return any(sets_more(value, dig(old, key)) for key, value in new.items())
    if isinstance(new, list):
        items = old if isinstance(old, list) else []
        return len(new) > len(items) or any(all(sets_more(item, had) for had in items) for item in new)
    return bool(new) and new != old and (quantity(new) is None or quantity(new) != quantity(old))


def guarded(obj: Obj, changes: Sequence[Difference]) -> list[Json]:
    """A JSON patch that fails whole if the real object has other containers, or more than was seen."""
    tests: dict[str, Any] = {}
    for change in changes:
        for depth, key in enumerate(change.path, 1):
            name = (*change.path[:depth], "name")
            if isinstance(key, int) and obj.get(*name) and change.path != name:
                tests[pointer(*name)] = obj.get(*name)
        if change.action == "add" and isinstance(change.value, dict | list) and (obj.partial or obj.proposal):
            tests[pointer(*change.path)] = None
    guards = [{"op": "test", "path": path, "value": value} for path, value in tests.items()]
    return [*guards, *(change.operation for change in changes)]


def merge_patch(changes: Sequence[Difference]) -> Json | None:
    """None if a list is involved, which such a patch would overwrite."""
    patch: Json = {}
    for action, path, value in changes:
        if action == "append" or isinstance(value, list) or any(isinstance(key, int) for key in path):
            return None
        parent = patch
        for key in path[:-1]:
            parent = parent.setdefault(str(key), {})
        parent[str(path[-1])] = value
    return patch
