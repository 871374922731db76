"""A manifest's own text, for diffs, without the values that its object no longer holds."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from gpuscope.core.objects import Obj, pointer
from gpuscope.inputs.yaml_values import Parsed, parse_yaml


def blanked_text(original: list[str], lines: list[str], parsed: Parsed, obj: Obj) -> str | None:
    """The text with the same lines, or None where a private value could hide in it."""
    if (
        parsed.has_aliases
        or parsed.duplicates
        or original != [line or old for line, old in zip(lines, original, strict=True)]
    ):
        return None
    return blanked("\n".join(lines) + "\n", parsed, obj.body)


def blanked(text: str, parsed: Parsed, public: Any) -> str | None:
    """The text with `""` for each value that `public` lacks, wherever an alias takes that value from."""
    kept = dict(_leaves(public))
    private = {
        where
        for where, value in _leaves(parsed.value)
        if value is not None and str(kept.get(where, "")).lower() != str(value).lower()
    }
    if parsed.has_aliases:
        origins = _origins(text, parsed)
        unused = parsed.spans.keys() - origins.values()
        private = {origins.get(where, where) for where in private} | unused
    if not private <= parsed.spans.keys():
        return None
    return _rewritten(text, parsed, dict.fromkeys(private, '""'))


def _origins(text: str, parsed: Parsed) -> dict[str, str]:
    """Where each value is written: read the text again with each scalar's own place as its value."""
    places = {}
    for where, (start, end) in parsed.spans.items():
        anchor = re.match(r"(?:!\S*\s+)?(&\S+)", text[start:end])
        places[where] = f"{anchor[1] if anchor else ''} {json.dumps(where)}"
    found = _leaves(parse_yaml(_rewritten(text, parsed, places)).value)
    return {where: str(origin) for where, origin in found}


def _rewritten(text: str, parsed: Parsed, scalars: Mapping[str, str]) -> str:
    parts, done = [], 0
    for where, (start, end) in sorted(parsed.spans.items(), key=lambda item: item[1]):
        parts.append(_without_risky_comments(text[done:start]))
        changes = where in scalars and start < end
        parts.append(scalars[where] + "\n" * text.count("\n", start, end) if changes else text[start:end])
        done = end
    return "".join(parts) + _without_risky_comments(text[done:])


def _without_risky_comments(between_values: str) -> str:
    """Comments stay, but for settings and commands that were commented out."""
    risky = r"[:=]|--|- |(?i:passw|token|secret|key)|\S{24}"
    return re.sub(r"#.*", lambda found: "#" if re.search(risky, found[0]) else found[0], between_values)


def _leaves(value: Any, where: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, where + pointer(key))
    else:
        yield where, value
