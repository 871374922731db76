"""What runtimes, log shippers, CI and `grep -n` put before a line."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache
from typing import Literal

ISO = r"\d{4}[-/]\d\d[-/]\d\d[T ]{1,2}\d\d:\d\d:\d\d(?:[.,]\d{1,9})?(?:Z|[+-]\d\d:?\d\d)?"
_UNIT = r"\S{1,253} [\w.@/-]{1,99}(?:\[\d{1,9}\])?:(?: |$)"
#: stern names the pod and the container, and perhaps the namespace. Only a record after them proves that.
_STERN = (
    r"(?:[a-z0-9-]{1,63} )?[a-z0-9.]{1,99}+-[a-z0-9.-]{1,250}+ [a-z][a-z0-9-]{0,62}+"
    rf'(?= (?:\{{"|{ISO}\s{{1,9}}(?:\x1b|[A-Z]{{4}}|\{{"|\d{{4}}-)))'
)
_MOST_TAGS = 8

#: The first that matches counts. Some hold only in a log file or only in a paste, since in the other
#: they could take the start of a message for a prefix.
_PREFIXES = (
    ("log", rf"(?P<loki>{ISO}) \{{(?:\w++=\"[^\"]*+\",? ?)*+\}} ++"),
    ("log", rf"(?P<journal>{ISO})(?<!Z) {_UNIT}"),
    ("log", r"\d{13}\t"),  # Grafana's text has milliseconds before the time
    ("log", r"(?:\[\d{1,9}\] )?[\w.*-]{1,600}: \[\[?(?P<fluent>\d{10}\.\d{1,9}), (?:\{\}\], )?(?=\{)"),
    ("log", rf"{_STERN} "),
    ("paste", rf"[^\t\n]{{1,80}}\t[^\t\n]{{1,80}}\t{ISO}(?:[ \t]|$)"),  # a CI job and its step
    ("paste", r"\[\d\d:\d\d:\d\d\](?:[ \t]|$)|\d\d:\d\d:\d\d(?: |$)"),
    ("paste", r"[a-z][\w.-]{0,60}[-_]\d{1,3} {1,20}\|(?: |$)"),  # docker compose
    ("both", r"\[pod/[^\]\s]{1,600}\](?: |$)"),  # kubectl logs --prefix
    ("both", rf"(?P<cri>{ISO}) std(?:out|err) (?P<tag>[FP])(?: |$)"),
    ("both", rf"[A-Z][a-z]{{2}} [ \d]\d \d\d:\d\d:\d\d(?:\.\d{{6}})? {_UNIT}"),  # journald without a year
    ("both", rf"\[?(?P<plain>{ISO})\]?(?:[ \t]|$)"),  # kubectl logs --timestamps
)
_LEVEL = r"\s{0,9}(?:DEBUG|INFO|WARN|ERROR|CRITICAL)"
_LINE_NUMBER = r"(?:[\w./-]{1,200}?[:-])??(\d{1,7})[:-]| {0,6}(\d{1,7})\t"


@cache
def prefix_pattern(source: Literal["log", "paste"]) -> re.Pattern[str]:
    patterns = (pattern for holds_in, pattern in _PREFIXES if holds_in in (source, "both"))
    return re.compile("|".join(patterns), re.ASCII)


def without_prefixes(pasted: Sequence[str]) -> list[str]:
    return _without_numbers(list(map(_without_prefix, map(SternTags().strip, pasted))))


class SternTags:
    """Takes stern's tag off each line. A record shows the tag, which the lines under it have too."""

    def __init__(self) -> None:
        self._match = re.compile(_STERN, re.ASCII).match
        self._known: tuple[str, ...] = ()

    def strip(self, line: str) -> str:
        if (found := self._match(line)) and f"{found[0]} " not in self._known:
            self._known = (f"{found[0]} ", *self._known[:_MOST_TAGS])
        return next((line[len(tag) :] for tag in self._known if f"{line} ".startswith(tag)), line)


def _without_prefix(line: str) -> str:
    match = prefix_pattern("paste").match(line)
    if match is None:
        return line
    rest = line[match.end() :]
    if line.startswith("[pod/") and not rest.startswith("[pod/"):  # --timestamps adds another
        return _without_prefix(rest)
    # A time before a level belongs to the program's own log format.
    return line if re.match(_LEVEL, rest) else rest


def _without_numbers(lines: list[str]) -> list[str]:
    """Only three consecutive numbers are taken for line numbers."""
    matches = list(map(re.compile(_LINE_NUMBER).match, lines))
    numbers = [int(match[1] or match[2]) if match else None for match in matches]
    for index, first in enumerate(numbers):
        if first is not None and numbers[index + 1 : index + 3] == [first + 1, first + 2]:
            for at in range(index, index + 3):
                if match := matches[at]:
                    lines[at] = match.string[match.end() :]
    return lines
