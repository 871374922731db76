"""`gpuscope what-if`."""

from __future__ import annotations

import argparse
import json
import math
import re
import textwrap
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import pandas as pd

from gpuscope import InputError, Scope
from gpuscope.cli import options
from gpuscope.core.objects import Json
from gpuscope.core.quantities import format_number
from gpuscope.core.refs import Ref
from gpuscope.core.wording import counted, listed
from gpuscope.diagnosis.by_name import running_check
from gpuscope.diagnosis.jobs import is_named
from gpuscope.diagnosis.names import suggestion
from gpuscope.views.markdown import table_block
from gpuscope.views.safety import markdown_block, markdown_text, printable, printable_lines

if TYPE_CHECKING:
    from gpuscope.cli.options import Commands

_EPILOG = """\
Without a change, it prints what happens next to each waiting job. No cluster is touched.

exit status:
  0  the change blocks no job and loses no pod
  1  it does, a disruption budget blocks the drain, or too few nodes can be freed
  2  the input or a change could not be used

examples:
  gpuscope what-if dump.yaml
  gpuscope what-if dump.yaml --priority vision/train=urgent
  gpuscope what-if --context prod --drain gpu-3 --drain gpu-4
  gpuscope what-if dump.yaml --quota research:nvidia.com/gpu=16 --add-nodes gpu-0=2
  gpuscope what-if dump.yaml --free-nodes 2"""
#: Each is an argument of `Scope.what_if`, with how it is written and what it does.
_CHANGES = {
    "apply": ("FILE", "submit or update these manifests"),
    "remove": ("NAME", "delete a job, a pod or a node"),
    "add_nodes": ("NODE=COUNT", "add nodes like this one"),
    "uncordon": ("NODE", "open a node to new pods"),
    "cordon": ("NODE", "close a node to new pods"),
    "drain": ("NODE", "say what a budget blocks, what is lost, and where the rest land"),
    "quota": ("QUEUE:RESOURCE=AMOUNT", "set the limit of a queue or a ResourceQuota; inf lifts it"),
    "guarantee": ("QUEUE:RESOURCE=AMOUNT", "set a queue's guarantee"),
    "weight": ("QUEUE=COUNT", "set a queue's weight"),
    "requests": ("JOB:RESOURCE=AMOUNT", "set what each of a job's pods asks for"),
    "replicas": ("JOB=COUNT", "set the number of a job's pods"),
    "priority": ("JOB=CLASS", "give a waiting job a priority class, or a number"),
}
_WAITING = (
    "position",
    "namespace",
    "job",
    "queue",
    "priority",
    "gpus",
    "outcome",
    "code",
    "nodes",
    "victims",
    "start_by",
)
_OUTCOMES = {
    "starts": "will start",
    "preempts": "will start by preempting",
    "waits": "will go on waiting",
    "never": "can never start",
    "unknown": "may or may not start",
}
_MOST_ROWS = 30


def add_commands(commands: Commands) -> None:
    parser = options.add_command(commands, "what-if", _what_if, "try a change, or plan a drain", _EPILOG)
    options.add_input_options(parser)
    parser.add_argument("--job", metavar="NAME", help="list only this waiting job, as [NAMESPACE/]NAME")
    changes = parser.add_argument_group("changes (each may be repeated)")
    for name, (form, text) in _CHANGES.items():
        changes.add_argument(_flag(name), metavar=form, action="append", default=[], help=text)
    plan = parser.add_argument_group("a defragmentation plan")
    plan.add_argument(
        "--free-nodes", metavar="N", type=int, help="plan the fewest safe moves that free N nodes"
    )
    plan.add_argument("--like", metavar="NODE", help="free only nodes with the GPUs of this one")
    plan.add_argument("--restart-jobs", action="store_true", help="also move pods that then start over")
    options.add_output_options(parser)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _by_name(name: str, words: Iterable[str]) -> Json:
    form, found = _CHANGES[name][0], dict[str, Any]()
    for word in words:
        key, _, value = word.rpartition("=")
        target, _, resource = key.rpartition(":")
        is_number = re.fullmatch(r"-?[0-9]{1,18}", value)
        if (
            not (key and value)
            or (":" in form and not (target and resource))
            or ("COUNT" in form and not is_number)
        ):
            raise InputError(f"Write {_flag(name)} as {form}, not {word!r}.")
        if ":" in form:
            found.setdefault(target, {})[resource] = math.inf if value == "inf" else value
        else:
            found[key] = int(value) if is_number else value
    return found


def _what_if(arguments: argparse.Namespace) -> int:
    given = {name: words for name in _CHANGES if (words := getattr(arguments, name))}
    asked = {
        name: _by_name(name, words) if "=" in _CHANGES[name][0] else words for name, words in given.items()
    }
    if arguments.free_nodes is None and (arguments.like or arguments.restart_jobs):
        raise InputError("--like and --restart-jobs go with --free-nodes.")
    if arguments.free_nodes is not None and arguments.job:
        raise InputError("--job does not go with --free-nodes.")
    # Beside a change, a word that is no file is more likely a slip in a path.
    job = arguments.job or (
        None if asked or arguments.free_nodes is not None else options.take_job(arguments)
    )
    scope = options.open_scope(arguments)
    if asked:
        scope = scope.what_if(**asked)
    if arguments.free_nodes is None:
        answer, is_harmless = _outcome(scope, job, is_changed=bool(asked))
    else:
        plan = scope.defragment(
            arguments.free_nodes, like=arguments.like, restart_jobs=arguments.restart_jobs
        )
        answer = {"summary": plan.summary, "nodes": plan.nodes, "moves": plan.moves}
        answer |= {"verified": plan.verified, "command": plan.command}
        is_harmless = len(plan.nodes) == arguments.free_nodes
    answer["notes"] = scope.notes
    if arguments.format == "json":
        print(json.dumps(answer, indent=2, default=_records))
    else:
        print("\n\n".join(_blocks(answer, arguments)))
    return options.OK if is_harmless else options.BLOCKED


def _rows_of(scope: Scope, job: str) -> pd.DataFrame:
    waiting = scope.waiting
    refs = waiting[["kind", "namespace", "job"]].fillna("").to_numpy().tolist()
    own = waiting.loc[[is_named(Ref(kind, namespace or None, name), job) for kind, namespace, name in refs]]
    if own.empty and (running := running_check(scope._case, job)):
        raise InputError(running.reason)
    if own.empty:
        raise InputError(
            f"{job} is no file, and no job that is seen to wait.{suggestion(job, waiting['job'].dropna())}"
        )
    return own


def _outcome(scope: Scope, job: str | None, *, is_changed: bool) -> tuple[Json, bool]:
    waiting = _rows_of(scope, job) if job else scope.waiting
    if not is_changed:
        counts = waiting["outcome"].value_counts()
        told = [
            f"{counted(counts[each], 'job')} {words}" for each, words in _OUTCOMES.items() if each in counts
        ]
        summary = f"{listed(told, len(_OUTCOMES))}." if told else "No job is seen to wait."
        return {"summary": summary, "waiting": waiting}, True
    changes = scope.changes
    moves = changes.drain
    answer = {"summary": changes.summary, "runnable": changes.runnable, "blocked": changes.blocked}
    is_harmless = (
        not changes.blocked and not moves["outcome"].isin(["blocked", "lost", "fails", "waits"]).any()
    )
    return answer | {"moves": moves, "waiting": waiting}, is_harmless


def _records(table: pd.DataFrame) -> Any:
    return json.loads(table.to_json(orient="records", date_format="iso", date_unit="s"))


def _blocks(answer: Json, arguments: argparse.Namespace) -> Iterator[str]:
    yield _paragraph(answer["summary"], arguments)
    moves = answer.get("moves", ())
    if len(moves):
        yield _table(moves.drop(columns="why"), arguments)
        if reasons := list(moves["why"].dropna().unique()):
            yield "\n".join(_paragraph(why, arguments, "- ") for why in _cut(reasons, arguments))
    elif len(answer.get("waiting", ())):
        yield _table(answer["waiting"][list(_WAITING)], arguments)
    if command := answer.get("command"):
        is_markdown = arguments.format == "markdown"
        yield markdown_block(command, "sh") if is_markdown else "\n".join(printable_lines(command))
    if answer["notes"]:
        yield "\n".join(
            ["Notes:", *(_paragraph(note, arguments, "- ") for note in _cut(answer["notes"], arguments))]
        )


def _cut(items: Any, arguments: argparse.Namespace) -> Any:
    return items if arguments.all else items[:_MOST_ROWS]


def _paragraph(text: str, arguments: argparse.Namespace, bullet: str = "") -> str:
    if arguments.format == "markdown":
        return bullet + markdown_text(text)
    indents: Json = {"initial_indent": bullet, "subsequent_indent": " " * len(bullet)}
    return textwrap.fill(
        printable(text), options.text_width(), break_long_words=False, break_on_hyphens=False, **indents
    )


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return listed(value, 3)
    if pd.isna(value):
        return ""
    if isinstance(value, pd.Timestamp):
        return f"{value:%Y-%m-%d %H:%M:%S}"
    return value if isinstance(value, str) else format_number(float(value))


def _table(table: pd.DataFrame, arguments: argparse.Namespace) -> str:
    """Without the columns that are empty."""
    shown = _cut(table, arguments)
    columns = [[str(name), *map(_cell, shown[name])] for name in shown]
    head, *rows = zip(*(column for column in columns if any(column[1:])), strict=True)
    more = f"\n\n... and {len(table) - len(shown)} more (--all shows them)" if len(shown) < len(table) else ""
    if arguments.format == "markdown":
        return table_block(head, rows) + more
    lines = [[printable(cell) for cell in row] for row in ([name.upper() for name in head], *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines) + more
