"""What the commands share: how they are declared, and how they name their input."""

from __future__ import annotations

import argparse
import os
import re
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from gpuscope import InputError, Scope, connect, load, sample
from gpuscope.answers.namespaces import narrowed
from gpuscope.core.records import replace
from gpuscope.inputs.read import Source
from gpuscope.views.safety import printable_lines

if TYPE_CHECKING:
    Commands: TypeAlias = argparse._SubParsersAction[argparse.ArgumentParser]

OK, BLOCKED, UNUSABLE = 0, 1, 2


def add_command(
    commands: Commands, name: str, run: Callable[[argparse.Namespace], int], summary: str, epilog: str
) -> argparse.ArgumentParser:
    parser = commands.add_parser(
        name,
        help=summary,
        description=summary,
        epilog=epilog,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.set_defaults(run=run)
    return parser


def add_output_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=("text", "markdown", "json"), default="text")
    parser.add_argument("--all", action="store_true", help="print every finding, with all evidence and fixes")


def text_width() -> int:
    return min(shutil.get_terminal_size((100, 24)).columns, 110)


def wants_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def complain(text: str) -> None:
    print("gpuscope: " + "\n".join(printable_lines(text)), file=sys.stderr)


def _version(text: str) -> tuple[str, str]:
    system, _, version = text.partition("=")
    if not version:
        raise argparse.ArgumentTypeError("write it as SYSTEM=VERSION, such as volcano=1.9.0")
    return system, version


def add_cluster_options(
    parser: argparse.ArgumentParser, namespace: str = "judge only the jobs of this namespace, in files too"
) -> None:
    live = parser.add_argument_group("a live cluster (gpuscope only reads it)")
    live.add_argument("--context", metavar="NAME", help="read this kubeconfig context")
    live.add_argument("--kubeconfig", metavar="FILE", help="the kubeconfig; its current context by default")
    live.add_argument("-n", "--namespace", metavar="NS", help=namespace)
    live.add_argument("--ray", metavar="URL", help="read this Ray dashboard")
    live.add_argument("--prometheus", metavar="URL", help="read the use of GPUs from this Prometheus")
    parser.add_argument(
        "--versions",
        metavar="SYSTEM=VERSION",
        type=_version,
        action="append",
        default=[],
        help="such as kubernetes=1.29.4; by default from the data, else the newest",
    )


def add_input_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", metavar="PATH", nargs="*", help="files, folders, archives, or - for standard input"
    )
    parser.add_argument("--sample", metavar="NAME", help="read a bundled incident (see `gpuscope samples`)")
    add_cluster_options(parser)
    logs = parser.add_argument_group("logs")
    logs.add_argument("--year", type=int, help="the year of the first klog line, which does not state one")
    logs.add_argument("--tz", metavar="ZONE", help="the zone of klog times, such as Asia/Shanghai (UTC)")
    logs.add_argument("--since", metavar="TIME", help="skip lines before this time")
    logs.add_argument("--until", metavar="TIME", help="skip lines after this time")
    logs.add_argument("--engine", choices=("local", "ray"), default="local", help="where to read log files")


def is_live(arguments: argparse.Namespace) -> bool:
    return bool(arguments.context or arguments.kubeconfig or arguments.ray or arguments.prometheus)


def open_cluster(arguments: argparse.Namespace) -> Scope:
    return connect(
        kubeconfig=arguments.kubeconfig,
        context=arguments.context,
        namespace=arguments.namespace,
        ray=arguments.ray,
        prometheus=arguments.prometheus,
        versions=dict(arguments.versions),
    )


def sources(paths: list[str]) -> list[Source]:
    return [sys.stdin.buffer if path == "-" else path for path in paths]


def open_scope(arguments: argparse.Namespace) -> Scope:
    paths: list[str] = arguments.paths
    if sum(map(bool, (paths, arguments.sample, is_live(arguments)))) > 1:
        raise InputError("Give files, --sample or a live cluster, not more than one of them.")
    if is_live(arguments):
        return open_cluster(arguments)
    scope = _open_files(arguments)
    if not arguments.namespace:
        return scope
    return Scope(replace(scope._incident, case=narrowed(scope._case, arguments.namespace)))


def _open_files(arguments: argparse.Namespace) -> Scope:
    paths: list[str] = arguments.paths
    if arguments.sample:
        return sample(
            arguments.sample,
            dict(arguments.versions),
            since=arguments.since,
            until=arguments.until,
            year=arguments.year,
            tz=arguments.tz,
        )
    if not paths and sys.stdin.isatty():
        raise InputError(
            "Name the input: files, - for standard input, --context NAME, --ray URL or --sample NAME."
        )
    log_options = {name: getattr(arguments, name) for name in ("year", "tz", "since", "until", "engine")}
    return load(*sources(paths or ["-"]), versions=dict(arguments.versions), **log_options)


def _may_be_a_job(word: str) -> bool:
    return re.fullmatch(r"\w[\w/-]*", word) is not None and not Path(word).exists()


def take_job(arguments: argparse.Namespace) -> str | None:
    """The last word, if it follows other input and is no file."""
    paths: list[str] = arguments.paths
    if is_live(arguments) or arguments.sample:
        is_a_job = len(paths) == 1 and not Path(paths[0]).is_file()
    else:
        is_a_job = len(paths) > 1 and _may_be_a_job(paths[-1])
    return paths.pop() if is_a_job else None
