import json

import pandas as pd
import pytest

import gpuscope as gs
from tests.support.history import FULL, placed, refused, rows
from tests.support.logs import klog

EVENTS = [refused("10:00", "train"), refused("10:10", "train"), placed("10:30", "train")]
LABELS = {"job": "events", "namespace": "ml"}


def exporter(event):
    return json.dumps({key: value for key, value in event.items() if key not in ("apiVersion", "kind")})


def alloys_fields(event):
    about = {"name": "train", "kind": "Pod", "objectAPIversion": "v1", "sourcecomponent": "default-scheduler"}
    return about | {"reason": event["reason"], "type": event["type"], "count": 1}


def logfmt(event):
    pairs = " ".join(f"{key}={value}" for key, value in alloys_fields(event).items())
    return f"{pairs} msg={json.dumps(event['message'])} "


def alloys_json(event):
    return json.dumps(alloys_fields(event) | {"msg": event["message"]})


def api(lines):
    values = [[str(pd.Timestamp(time).value), line] for time, line in reversed(lines)]
    return json.dumps({"data": {"result": [{"stream": LABELS, "values": values}]}}, indent=1)


def logcli(lines):
    return "\n".join(json.dumps({"labels": LABELS, "line": line, "timestamp": time}) for time, line in lines)


def text(lines):
    return "\n".join(f'{time} {{job="events", namespace="ml"}} {line}' for time, line in lines)


def grafana(lines):
    return pd.DataFrame(lines, columns=["Time", "Line"]).assign(labels=json.dumps(LABELS)).to_csv(index=False)


@pytest.mark.parametrize("export", [api, logcli, text, grafana])
@pytest.mark.parametrize("shipper", [exporter, logfmt, alloys_json])
def test_events_that_went_through_loki_read_as_the_events_do(export, shipper):
    scope = gs.parse(export([(event["lastTimestamp"], shipper(event)) for event in EVENTS]))
    assert rows(scope.episodes, "job seconds code ended_by") == [
        ("ml/train", 1800, "insufficient-resource", "placed")
    ]
    assert scope.explain().verdict == "undetermined"


@pytest.mark.parametrize("export", [api, logcli, text, grafana])
def test_the_lines_that_are_no_events_are_read_too(export):
    lines = [(event["lastTimestamp"], logfmt(event)) for event in EVENTS]
    refusal = f'"Unable to schedule pod; no fit; waiting" pod="ml/other" err="{FULL}"'
    scope = gs.parse(export([*lines, ("2026-03-02T10:31:00Z", klog("0302 10:31:00", refusal))]))
    assert [found.subject.name for found in scope.explain() if found.severity == "blocker"] == ["other"]
    assert "ml/train" in scope.episodes["job"].tolist()


def test_an_export_that_is_cut_off_keeps_its_whole_events():
    scope = gs.parse(api([(event["lastTimestamp"], exporter(event)) for event in EVENTS])[:-200])
    assert rows(scope.episodes, "job seconds") == [("ml/train", 1200)] and "cut off" in scope.notes[0]


def test_a_secret_in_a_message_is_masked():
    event = EVENTS[0] | {"message": "denied: password=hunter2hunter2"}
    assert "hunter2" not in gs.parse(api([(event["lastTimestamp"], logfmt(event))])).events["message"].item()
