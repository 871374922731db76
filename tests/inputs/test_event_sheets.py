"""Events saved as CSV tell what the same events tell as objects."""

import csv
import io

import pytest

import gpuscope as gs
from tests.support.history import event, preempted_and_back, rows, scope_of

EVENTS = preempted_and_back()
TOLD = "time job pod what node"


def sheet(header, delimiter=",", events=EVENTS):
    text = io.StringIO()
    table = csv.writer(text, delimiter=delimiter)
    table.writerow(header)
    for each in events:
        kind, name = each["involvedObject"]["kind"], each["involvedObject"]["name"]
        about = [kind, name] if len(header) == 7 else [f"{kind.lower()}/{name}"]
        table.writerow([each["lastTimestamp"], "ml", each["type"], each["reason"], *about, each["message"]])
    return text.getvalue()


PLAIN = ["time", "namespace", "type", "reason", "kind", "object", "message"]
PATHS = [
    "lastTimestamp",
    ".metadata.namespace",
    "type",
    "reason",
    "involvedObject.kind",
    "involvedObject.name",
    "note",
]
KUBECTL = ["Last Seen", "NAMESPACE", "TYPE", "REASON", "OBJECT", "MESSAGE"]


@pytest.mark.parametrize("text", [sheet(PLAIN), "sep=;\n" + sheet(PATHS, ";"), sheet(KUBECTL, "\t")])
def test_a_sheet_gives_the_history_and_the_waits(text):
    scope, expected = gs.parse(text), scope_of(*EVENTS)
    assert rows(scope.history, TOLD) == rows(expected.history, TOLD)
    assert rows(scope.episodes, "job seconds code") == rows(expected.episodes, "job seconds code") != []


def test_a_row_that_two_files_hold_counts_once(tmp_path):
    for name, events in (("a.csv", EVENTS[:8]), ("b.csv", EVENTS[3:])):
        (tmp_path / name).write_text(sheet(PLAIN, events=events))
    assert len(gs.load(tmp_path).events) == len(EVENTS)


def test_a_broken_row_costs_only_itself_and_a_secret_is_masked():
    secret = event("11:00", "Pod/a", "Failed", "two\nlines, and https://bob:ZZhunter2@registry/v2 failed")
    scope = gs.parse(sheet(PLAIN, events=[*EVENTS, secret]) + "yesterday,ml,Normal\n")
    assert len(scope.events) == len(EVENTS) + 1 and "ZZ" not in scope.events.to_csv()
    assert f":{len(EVENTS) + 4}: Skipped 1 row" in " ".join(scope.notes)


@pytest.mark.parametrize("first", ["", ",,,,,,", "UTC,,,,,,text"])
def test_a_first_row_that_is_no_event_changes_nothing(first):
    text = sheet(PLAIN).replace("\n", f"\n{first}\n", 1)
    assert rows(gs.parse(text).history, TOLD) == rows(scope_of(*EVENTS).history, TOLD)


def test_a_time_that_could_be_read_two_ways_is_named():
    text = sheet(PLAIN, events=[each | {"lastTimestamp": "3/2/2026 9:52"} for each in EVENTS])
    with pytest.raises(gs.InputError, match=r":2: .*3/2/2026 9:52"):
        gs.parse(text)


def test_rows_without_times_keep_their_own_objects():
    text = """pod,type,reason,message
a,Warning,FailedScheduling,0/3 nodes are available: 3 Insufficient nvidia.com/gpu.
b,Normal,Scheduled,Successfully assigned ml/b to n1
"""
    assert [(f.subject.name, f.code) for f in gs.parse(text).explain()] == [("a", "insufficient-resource")]


def test_a_sheet_without_types_does_not_take_good_news_for_a_complaint():
    sheet = (
        "time,namespace,pod,reason,message\n"
        "2026-12-30T09:45:00Z,ml,train-0,Scheduled,Successfully assigned ml/train-0 to gpu-1\n"
        "2026-12-30T09:45:10Z,ml,train-0,Started,Started container main\n"
    )
    assert "other-refusal" not in [found.code for found in gs.parse(sheet).explain("train-0")]
