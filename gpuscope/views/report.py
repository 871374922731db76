"""A report to hand on: one HTML page that needs no network and no scripts, or Markdown."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from markupsafe import Markup

from gpuscope.answers.answer import Answer
from gpuscope.core.atomic import replacing
from gpuscope.core.errors import InputError
from gpuscope.engine.case import Case
from gpuscope.views import glance, markdown
from gpuscope.views.charts.style import Spec
from gpuscope.views.charts.timeline import queue_timeline
from gpuscope.views.finding_charts import charts_for
from gpuscope.views.html import templates
from gpuscope.views.pictures import in_words
from gpuscope.views.report_contents import MOST_NOTES, Contents, Table, contents_of
from gpuscope.views.safety import markdown_text
from gpuscope.views.vega import DrawingError, to_svg

Format = Literal["html", "markdown"]
_MOST_JOBS, _PHONE_WIDTH = 30, 240
_OTHER_DOCUMENTS = (".pdf", ".doc", ".docx", ".odt", ".xlsx", ".csv", ".json", ".png", ".ipynb")


def write_report(case: Case, answer: Answer, path: Path, format: Format | None = None) -> None:
    if format is None and path.suffix.lower() in _OTHER_DOCUMENTS:
        raise InputError(f"A report is HTML or Markdown, not {path.suffix}. End its name in .html or .md.")
    format = format or ("markdown" if path.suffix.lower() in (".md", ".markdown") else "html")
    if format not in ("html", "markdown"):
        raise InputError(f"A report is html or markdown, not {format!r}.")
    contents = contents_of(case, answer)
    text = _html(contents) if format == "html" else "\n\n".join(filter(None, _markdown(contents))) + "\n"
    with replacing(path) as file:
        file.write(text.encode("utf-8"))


def _figure(chart: Spec, size: str = "") -> Markup:
    """Inside the page, so that its text takes the page's colour. Vega escapes what it draws."""
    try:
        svg = to_svg(chart)
    except DrawingError:
        return in_words(chart)
    opening, _, rest = svg.partition(">")
    drawing = Markup(re.sub(r' xmlns(:\w+)?="[^"]*"', "", opening) + ">" + rest)
    figure = Markup('<figure class="{}" role="img" aria-label="{}">{}</figure>')
    return figure.format(size, chart["description"], drawing)


def _pictures(contents: Contents) -> Iterator[Markup]:
    """Two jobs often have one picture, which is drawn for the first."""
    drawn: list[Spec] = []
    for job in contents.cards:
        charts = [chart for chart in charts_for(contents.overview.case, job.first) if chart not in drawn]
        drawn += charts
        yield Markup("").join(map(_figure, charts))


def _timelines(contents: Contents) -> Iterator[Markup]:
    """The page has no script to resize a chart, so each timeline is drawn for a phone and for a desktop."""
    for queue in contents.queues:
        span = queue.past.around_the_waits()
        narrow = queue_timeline(queue.past, span=span, width=_PHONE_WIDTH)
        yield _figure(queue_timeline(queue.past, span=span), "for-desk") + _figure(narrow, "for-phone")


def _html(contents: Contents) -> str:
    pictures, timelines = list(_pictures(contents)), list(_timelines(contents))
    page = templates().get_template("report.html")
    return page.render(
        report=contents, pictures=pictures, timelines=timelines, most_notes=MOST_NOTES, most_jobs=_MOST_JOBS
    )


def _markdown(contents: Contents) -> Iterator[str]:
    opening, jobs = contents.opening, contents.overview.jobs
    yield from ("# GPU scheduling report", f"**{markdown_text(opening.headline)}**")
    answers = {question: markdown_text(text.replace("\n", " ")) for question, text in opening.answers.items()}
    yield "\n".join(f"- **{question}:** {text}" for question, text in answers.items())
    if len(jobs) > 1:
        columns, hidden = ("Job", "Cause", "Asks for", "Waited"), len(jobs[_MOST_JOBS:])
        yield from _markdown_table(Table("Jobs", "", columns, glance.job_rows(jobs[:_MOST_JOBS]), hidden))
    yield "## Causes and fixes" if contents.cards else ""
    for number, job in enumerate(contents.cards, 1):
        yield from markdown.finding_blocks(job.first, number)
    for queue in contents.queues:
        yield from (f"## {markdown_text(queue.title)}", markdown_text(queue.story))
        yield from _markdown_table(queue.table) if queue.table.rows else ()
    for table in contents.costs:
        yield from _markdown_table(table)
    yield from ("## Appendix", markdown_text(contents.origin))
    for table in contents.appendix:
        yield from _markdown_table(table, "###")
    yield from markdown.bullets("Not known", contents.unknown, MOST_NOTES)
    yield from markdown.commands("To settle it, run", contents.answer.next[:MOST_NOTES])
    yield from markdown.bullets("Notes", contents.notes, MOST_NOTES)


def _markdown_table(table: Table, level: str = "##") -> Iterator[str]:
    yield from (table.title and f"{level} {table.title}", markdown_text(table.remark))
    rows = [[cell.replace("\n", "; ") for cell in row] for row in table.rows]
    yield markdown.table_block(table.columns, rows)
    yield f"... and {table.hidden} more" if table.hidden else ""
