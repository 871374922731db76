"""`gpuscope explain`."""

from __future__ import annotations

import argparse
import json
from typing import TYPE_CHECKING

from gpuscope import InputError
from gpuscope.cli import options
from gpuscope.diagnosis.by_name import NOTHING_NAMED
from gpuscope.views.markdown import answer_markdown, screen_markdown
from gpuscope.views.terminal import answer_text, screen_text

if TYPE_CHECKING:
    from gpuscope.cli.options import Commands

_EPILOG = """\
exit status:
  0  no blocker was found (the verdict is clear or undetermined)
  1  something is blocked
  2  nothing in the input could be used

examples:
  gpuscope explain dump.yaml scheduler.log --job vision/train
  kubectl describe pod train-0 | gpuscope explain -
  gpuscope explain --context prod -n vision train
  gpuscope explain --ray http://127.0.0.1:8265 --format json"""


def add_commands(commands: Commands) -> None:
    parser = options.add_command(commands, "explain", _explain, "say why jobs are not running", _EPILOG)
    options.add_input_options(parser)
    parser.add_argument(
        "--job", metavar="NAME", help="explain one pod, workload or queue, as [NAMESPACE/]NAME"
    )
    options.add_output_options(parser)


def _explain(arguments: argparse.Namespace) -> int:
    word = None if arguments.job else options.take_job(arguments)
    findings = options.open_scope(arguments).explain(arguments.job or word)
    absent = [text for text in findings.unknown if text.startswith(NOTHING_NAMED)]
    if word and arguments.paths and absent:
        raise InputError(f"There is no file {word}. {absent[0]}")
    if arguments.format == "json":
        print(json.dumps(findings.to_dict(), indent=2))
    elif arguments.format == "markdown":
        print(answer_markdown(findings) if arguments.all else screen_markdown(findings), end="")
    elif arguments.all:
        print(answer_text(findings, options.text_width(), everything=True))
    else:
        print(screen_text(findings, options.text_width(), colour=options.wants_colour()))
    return options.BLOCKED if findings.verdict == "blocked" else options.OK
