"""The commands that write files."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from gpuscope import InputError
from gpuscope.cli import options
from gpuscope.core.atomic import replacing_all
from gpuscope.views.safety import printable, without_formulas

if TYPE_CHECKING:
    from gpuscope import Scope
    from gpuscope.cli.options import Commands

_STANDARD_OUTPUT = Path("-")
_LOG_TABLES = (
    "history",
    "episodes",
    "gpu_hours",
    "decisions",
    "quota_history",
    "events",
    "reasons",
    "log_files",
    "log_breaks",
)
_LOGS_EPILOG = """\
examples:
  gpuscope logs /var/log/volcano/ --out tables/
  gpuscope logs logs.tar.gz --year 2026 --since "2026-03-02 10:00" --out tables/ --format csv"""

_REPORT_EPILOG = """\
examples:
  gpuscope report dump.yaml logs/ --out incident.html
  gpuscope report incident.gpuscope --redact --out ticket.md"""
_SNAPSHOT_EPILOG = """\
examples:
  gpuscope snapshot dump.yaml logs/ --out incident.gpuscope
  gpuscope snapshot --context prod --redact --out incident.gpuscope
  gpuscope explain incident.gpuscope"""


def add_commands(commands: Commands) -> None:
    snapshot = options.add_command(
        commands, "snapshot", _snapshot, "save an incident as one file", _SNAPSHOT_EPILOG
    )
    report = options.add_command(commands, "report", _report, "write a report to hand on", _REPORT_EPILOG)
    for parser in (snapshot, report):
        options.add_input_options(parser)
        parser.add_argument(
            "--out",
            metavar="FILE",
            type=Path,
            required=True,
            help="the file to write, or - for standard output",
        )
        parser.add_argument("--redact", action="store_true", help="give pseudonyms to names and addresses")
    report.add_argument("--format", choices=("html", "markdown"), help="markdown if FILE ends in .md")
    logs = options.add_command(commands, "logs", _logs, "condense scheduler logs into tables", _LOGS_EPILOG)
    options.add_input_options(logs)
    logs.add_argument("--out", metavar="DIR", type=Path, required=True, help="the folder to write to")
    logs.add_argument("--format", choices=("parquet", "csv"), default="parquet")


def _snapshot(arguments: argparse.Namespace) -> int:
    if arguments.out == _STANDARD_OUTPUT and sys.stdout.isatty():
        raise InputError("A snapshot is not text. Give --out a file, or redirect standard output.")
    return _write(arguments, lambda scope, path: scope.save(path, arguments.redact))


def _report(arguments: argparse.Namespace) -> int:
    return _write(
        arguments, lambda scope, path: scope.report(path, arguments.redact, format=arguments.format)
    )


def _write(arguments: argparse.Namespace, write: Callable[[Scope, Path], Path]) -> int:
    out: Path = arguments.out.expanduser()
    if out.is_file() and any(path.exists() and out.samefile(path) for path in map(Path, arguments.paths)):
        raise InputError(f"{out} is one of the inputs, and would be overwritten. Give --out another file.")
    if word := options.take_job(arguments):
        raise InputError(
            f"{word} is no file. This command takes no job's name; -n narrows it to a namespace."
        )
    scope, done = options.open_scope(arguments), []
    if out == _STANDARD_OUTPUT:
        import tempfile

        with tempfile.TemporaryDirectory() as folder:
            sys.stdout.buffer.write(write(scope, Path(folder, "out")).read_bytes())
    else:
        done = [f"Wrote {write(scope, out)}."]
    for note in [*scope.notes, *done]:
        options.complain(note)
    return options.OK


def _logs(arguments: argparse.Namespace) -> int:
    scope = options.open_scope(arguments)
    arguments.out.mkdir(parents=True, exist_ok=True)
    tables = {arguments.out / f"{name}.{arguments.format}": getattr(scope, name) for name in _LOG_TABLES}
    # No table is replaced until all are written, so that a failure leaves no mix of old and new.
    with replacing_all() as draft_of:
        for path, frame in tables.items():
            with draft_of(path) as file:
                if arguments.format == "csv":
                    without_formulas(frame).to_csv(file, index=False, encoding="utf-8")
                else:
                    file.write(frame.to_parquet(index=False))
    for path, frame in tables.items():
        print(printable(f"{path}: {len(frame)} rows"))
    for note in scope.notes:
        options.complain(note)
    return options.OK
