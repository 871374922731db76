"""Decisions from programs that have only a catalog."""

import json
from datetime import UTC, datetime, timedelta

import pandas as pd
import pytest

import gpuscope as gs
from gpuscope.core.log_tables import LOGGED_EVENTS, VERDICTS
from tests.support import ray_output
from tests.support.history import NO_GROWTH
from tests.support.logs import captured, klog, kueue_lines, load_lines, write

START = datetime(2026, 3, 2, 10, tzinfo=UTC)
OVER_LIMIT = (
    "team quota has reached the allowable limit of GPUs. Limit is 8 GPUs, currently 6 GPUs allocated and"
    " workload requested 4 GPUs"
)


def iso(seconds):
    return f"{START + timedelta(seconds=seconds):%Y-%m-%dT%H:%M:%S}.000Z"


def rows(scope, *columns):
    return scope.decisions[list(columns)].values.tolist()


def blockers(scope):
    return [finding.code for finding in scope.explain() if finding.severity == "blocker"]


def happenings(scope):
    return scope._case.testimony(LOGGED_EVENTS).dropna(subset="what")


def test_kueue_gives_each_refusal_admission_and_preemption(tmp_path):
    scope = load_lines(tmp_path, kueue_lines())
    lines = list(map(json.loads, kueue_lines()))
    counts = scope.decisions.groupby("verdict")["count"].sum()
    assert counts["pending"] == sum(line.get("reason") == "Pending" for line in lines)
    assert counts["preempted"] == sum(line.get("reason") == "Preempted" for line in lines) > 0
    assert counts["admitted"] == sum("assignments" in line for line in lines)
    assert (scope.decisions["queue"] == scope.decisions["job"].str.partition("/")[0]).all()
    assert set(happenings(scope)["what"]) == {"submitted", "admitted", "evicted", "finished"}
    assert scope.log_files["program"].item() == "kueue"


def test_kube_scheduler_names_the_preemptor(tmp_path):
    line = '"Preemptor Pod preempted victim Pod" preemptor="ml/hot" victim="ml/a" node="n1"'
    scope = load_lines(tmp_path, [klog("0302 10:00:00", line)])
    assert happenings(scope)[["object", "what", "by", "node"]].values.tolist() == [
        ["a", "preempted", "ml/hot", "n1"]
    ]


def kai_console(seconds, site, message):
    tags = f"[\x1b[33ms{seconds}\x1b[0m] [\x1b[31mallocate\x1b[0m]"
    return f"{iso(seconds)}\t\x1b[34mINFO\x1b[0m\t{site}:89\t{tags} {message}"


def kai_json(seconds, site, message):
    return json.dumps(
        {"level": "INFO", "ts": iso(seconds), "caller": f"{site}:89", "msg": message, "sessionID": "s"}
    )


@pytest.mark.parametrize("form", [kai_console, kai_json])
@pytest.mark.parametrize("cycles", [2, 60])
def test_kai(form, cycles, tmp_path):
    lines = []
    for second in range(cycles):
        lines += [
            form(second, "scheduler/scheduler.go", "Start scheduling ..."),
            form(
                second,
                "capacity_policy/capacity_policy.go",
                f"Job: <ml/pg-b> is over capacity. Reason: {OVER_LIMIT}",
            ),
            form(
                second,
                "allocate/allocate.go",
                "Could not allocate resources for job: <ml/pg-b> of queue <team>",
            ),
            form(
                second,
                "allocate/allocate.go",
                "Could not allocate resources for job: <ml/pg-a> of queue <team>",
            ),
            form(second, "reclaim/reclaim.go", "Leaving Reclaim ..."),
        ]
    lines += [
        form(
            70,
            "preempt/preempt.go",
            "Successfully preempted for job <ml/pg-a>, preempted tasks: <[<ml/x-0> <ml/x-1>]>",
        ),
        form(71, "allocate/allocate.go", "Succesfully allocated resources for job: <ml/pg-a>"),
        form(71, "cache/cache.go", "Creating bind request for task <ml/a-0> to node <n1> gpuGroup: <[]>"),
    ]
    scope = load_lines(tmp_path, lines)
    assert rows(scope, "job", "verdict", "count") == [
        ["ml/pg-b", "unschedulable", 2 * cycles],
        ["ml/pg-a", "unschedulable", cycles],
        ["ml/x-0", "evicted", 1],
        ["ml/x-1", "evicted", 1],
        ["ml/pg-a", "bound", 1],
        ["ml/a-0", "bound", 1],
    ]
    assert happenings(scope)["by"].tolist() == ["ml/pg-a"] * 2
    assert scope.log_files[["program", "unknown"]].values.tolist() == [["kai", 0]]
    assert blockers(scope) == ["queue-quota"]
    assert "volcano_last_cycle" not in scope._case.facts.testimony


def autoscaler_event(time, reason, message):
    pod = 'Kind:"Pod", Namespace:"ml", Name:"a", UID:"7b", APIVersion:"v1", ResourceVersion:"2", FieldPath:""'
    text = f"Event(v1.ObjectReference{{{pod}}}): type: 'Normal' reason: '{reason}' {message}"
    return klog(f"0302 {time}", text, "event_sink_logging_wrapper.go")


def test_cluster_autoscaler(tmp_path):
    def tries(minute):
        return [klog(f"0302 10:{minute}:{s}0", "Pod ml/a is unschedulable", "klogx.go") for s in range(1, 6)]

    refusal = "NotTriggerScaleUp", "pod didn't trigger scale-up: 1 max node group size reached"
    lines = [
        autoscaler_event("10:00:00", *refusal),
        *tries("00"),
        autoscaler_event("10:05:00", *refusal),
        *tries("05"),
    ]
    assert blockers(load_lines(tmp_path, lines)) == ["autoscaler-blocked"]
    lines += [
        autoscaler_event("10:06:00", "TriggeredScaleUp", "pod triggered scale-up: [{gpus 1->2 (max: 5)}]")
    ]
    lines += [klog(f"0302 11:00:{second:02}", "Starting main loop") for second in range(50)]
    scope = load_lines(tmp_path, lines)
    assert rows(scope, "verdict", "count") == [["no scale-up", 12], ["scale-up", 1]]
    assert not scope._case.testimony(VERDICTS)["ongoing"].any()


WHY = "nodepool requirements filtered out all available instance types"


def karpenter_json(seconds):
    header = {
        "level": "ERROR",
        "time": iso(seconds),
        "logger": "controller",
        "message": "could not schedule pod",
    }
    return json.dumps(header | {"name": "", "Pod": {"name": "a", "namespace": "ml"}, "error": WHY})


def karpenter_console(seconds):
    return f'{iso(seconds)}\tERROR\tcontroller.provisioner\tCould not schedule pod, {WHY}\t{{"pod": "ml/a"}}'


@pytest.mark.parametrize("form", [karpenter_json, karpenter_console])
@pytest.mark.parametrize("count", [3, 60])
def test_karpenter(form, count, tmp_path):
    scope = gs.load(write(tmp_path / "karpenter.log", map(form, range(count))))
    assert rows(scope, "job", "plugin", "count") == [["ml/a", "karpenter", count]]
    assert blockers(scope) == ["autoscaler-blocked"]


def test_an_old_event_is_over_unless_its_program_says_it_only_once(tmp_path):
    def event(kind, reason, words):
        about = f'object="ml/a" kind="{kind}" type="Warning" reason="{reason}" message={json.dumps(words)}'
        return klog("0302 08:00:00", f'"Event occurred" {about}')

    quota = 'pods "a-1" is forbidden: exceeded quota: q, requested: cpu=4, used: cpu=8, limited: cpu=10'
    lines = [
        event("ReplicaSet", "FailedCreate", quota),
        event("Workload", "Pending", "LocalQueue q doesn't exist"),
    ]
    scope = load_lines(tmp_path, [*lines, *[klog("0302 11:00:00", "Caches populated")] * 2500])
    assert scope.events[["reason", "current"]].values.tolist() == [["FailedCreate", False], ["Pending", True]]


def test_a_long_log_of_ray_gives_an_early_wait_and_no_stale_blocker(tmp_path):
    def report(minute):
        time = f"{START + timedelta(minutes=minute):%Y-%m-%d %H:%M:%S}"
        waits = 10 <= minute < 30
        demands = "{'GPU': 16.0}: 1+ pending tasks/actors" if waits else "(no resource demands)"
        yield f"{time},000\tINFO autoscaler.py:330 -- \n======== Autoscaler status: {time}.000000 ========"
        yield f"Node status\nHealthy:\n 1 head\nResources\nUsage:\n 0.0/8.0 GPU\n\nDemands:\n {demands}"
        if waits:
            error = "Error: No available node types can fulfill resource request {'GPU': 16.0}. Add suitable"
            yield f"{time},001\tINFO monitor.py:380 -- :event_summary:{error} node types to this cluster."

    scope = gs.load(
        write(tmp_path / "monitor.log", [line for minute in range(600) for line in report(minute)])
    )
    assert scope.episodes[["seconds", "ongoing"]].values.tolist() == [[1200, False]]
    assert not blockers(scope)


def autoscaler_line(seconds, message):
    return klog(f"{START + timedelta(seconds=seconds):%m%d %H:%M:%S}", message, "klogx.go")


def karpenter_line(seconds, message, **pairs):
    return json.dumps(
        {"level": "INFO", "time": iso(seconds), "logger": "controller", "message": message} | pairs
    )


def test_an_autoscalers_refusal_is_over_once_no_pod_waits(tmp_path):
    refusal = (
        'Event(v1.ObjectReference{Kind:"Pod", Namespace:"ml", Name:"a", UID:"1", APIVersion:"v1",'
        " ResourceVersion:\"2\", FieldPath:\"\"}): type: 'Normal' reason: 'NotTriggerScaleUp'"
        " pod didn't trigger scale-up: 1 max node group size reached"
    )
    lines = [autoscaler_line(0, refusal), autoscaler_line(60, "Pod ml/a is unschedulable")]
    before = load_lines(tmp_path, lines)
    assert blockers(before) == ["autoscaler-blocked"] and before.episodes["ongoing"].item()
    after = load_lines(tmp_path, [*lines, autoscaler_line(70, "No unschedulable pods")])
    assert not blockers(after)
    assert after.episodes[["seconds", "ongoing"]].values.tolist() == [[60, False]]


@pytest.mark.parametrize(
    ("named", "later", "waits"), [("ml/b, ml/a", 10, False), ("ml/b", 10, True), ("ml/a", 0, True)]
)
def test_karpenters_refusal_is_over_once_a_round_takes_the_pod_without_one(named, later, waits, tmp_path):
    error = 'all available instance types exceed limits for nodepool: "gpu"'
    pod = {"name": "a", "namespace": "ml"}
    lines = [karpenter_line(at, "could not schedule pod", Pod=pod, error=error) for at in (0, 60)]
    scope = load_lines(
        tmp_path, [*lines, karpenter_line(60 + later, "found provisionable pod(s)", Pods=named)]
    )
    assert bool(blockers(scope)) == scope.episodes["ongoing"].item() == waits


def test_two_pods_of_one_name_wait_apart_in_an_autoscalers_log(tmp_path):
    times = [day * 86_400 + at for day in (0, 1) for at in range(0, 601, 10)]
    scope = load_lines(tmp_path, [autoscaler_line(at, "Pod ml/w-0 is unschedulable") for at in times])
    assert scope.episodes[["seconds", "ongoing"]].values.tolist() == [[600, False], [600, True]]
    assert [finding.code for finding in scope.explain("w-0")] == ["history"]


def test_silence_parts_two_waits_in_karpenters_log(tmp_path):
    times = [*range(0, 301, 10), *range(2400, 2701, 10)]
    scope = load_lines(tmp_path, [karpenter_json(seconds) for seconds in times])
    assert scope.episodes[["seconds", "ongoing"]].values.tolist() == [[300, False], [300, True]]


@pytest.mark.parametrize(
    ("later", "message", "waits"),
    [
        (600, "No unschedulable pods", False),
        (600, "Starting main loop", True),
        (2000, "Starting main loop", False),
    ],
)
def test_a_later_log_ends_what_a_snapshot_left_standing(tmp_path, later, message, waits):
    refusal = autoscaler_event("10:00:00", "NotTriggerScaleUp", NO_GROWTH)
    early = write(tmp_path / "1.log", [autoscaler_line(0, "Starting main loop")] * 60 + [refusal])
    late = write(tmp_path / "2.log", [autoscaler_line(later + seconds, message) for seconds in range(60)])
    gs.load(early, year=2026).save(tmp_path / "early.gpuscope")
    for first in (early, tmp_path / "early.gpuscope"):
        scope = gs.load(first, late, year=2026)
        assert (bool(blockers(scope)), scope.episodes["ongoing"].any()) == (waits, waits)


def test_a_later_log_ends_the_demands_in_a_snapshot_of_ray(tmp_path):
    full = [{"GPU": (8, 8), "CPU": (8, 64)}]

    def reports(name, times, *demands):
        texts = (ray_output.status(full, *demands, time=f"2026-01-05 {time}") for time in times)
        return write(tmp_path / name, texts)

    early = reports("1.log", ["10:00:00", "10:01:00"], ray_output.waits(GPU=1.0))
    gs.load(early).save(tmp_path / "early.gpuscope")
    scope = gs.load(tmp_path / "early.gpuscope", reports("2.log", ["10:02:00", "10:03:00"]))
    assert scope.explain().verdict == "clear" and scope.episodes["ongoing"].tolist() == [False]


def test_a_backlog_that_drains_costs_what_waited_at_each_time(tmp_path):
    full, counts = [{"GPU": (8, 8), "CPU": (8, 64)}], {"10:00:00": 100, "10:06:00": 10, "11:00:00": 10}
    texts = (
        ray_output.status(full, ray_output.waits(count, GPU=1.0), time=f"2026-01-05 {time}")
        for time, count in counts.items()
    )
    assert gs.load(write(tmp_path / "monitor.log", texts)).gpu_hours["waiting"].item() == 100 * 0.1 + 10 * 0.9


def kueue_line(seconds, message, **pairs):
    header = {"level": "Level(-2)", "ts": iso(seconds), "caller": "core/workload_controller.go:1"}
    return json.dumps(
        header | {"msg": message, "workload": {"name": "job-a-1a2b3", "namespace": "ml"}} | pairs
    )


@pytest.mark.parametrize(
    ("message", "pairs", "ended_by"),
    [
        ("Workload update event", {"status": "admitted", "prevStatus": "pending"}, "admitted"),
        ("Workload create event", {"status": "admitted"}, None),
        ("Workload create event", {"status": "finished"}, None),
        ("Workload update event", {"status": "pending"}, "waits"),
    ],
)
def test_a_follower_or_a_restarted_kueue_shows_that_a_wait_is_over(tmp_path, message, pairs, ended_by):
    lines = [kueue_line(0, "Workload create event", status="pending"), kueue_line(600, message, **pairs)]
    scope = load_lines(tmp_path, lines)
    assert scope.episodes["ended_by"].fillna("waits").tolist() == ([ended_by] if ended_by else [])
    assert ("still waiting" in str(scope.explain("a"))) == (ended_by == "waits")


WRAPPERS = {
    "both flags": "[pod/karpenter-5697769d6c-7lglp/controller] 2026-03-02T10:00:00.123456789Z {}",
    "stern": "karpenter-5697769d6c-7lglp controller {}",
    "stern -A": "kube-system karpenter-5697769d6c-7lglp controller {}",
}


@pytest.mark.parametrize("wrapper", WRAPPERS.values(), ids=WRAPPERS)
@pytest.mark.parametrize("program", ["karpenter", "kai", "kueue", "ray", "long ray"])
def test_every_programs_log_reads_the_same_behind_a_prefix(tmp_path, wrapper, program):
    report = captured("ray", "fractional-hang", "monitor.log") if "ray" in program else []
    lines = {
        "karpenter": [karpenter_json(seconds) for seconds in range(9)],
        "kai": [
            kai_console(
                0,
                "allocate/allocate.go",
                "Could not allocate resources for job: <ml/a> of queue <q>",
            )
        ],
        "kueue": kueue_lines()[:600],
        "ray": report,
        "long ray": report * 100,
    }[program]
    clean, wrapped = load_lines(tmp_path, lines), load_lines(tmp_path / "b", map(wrapper.format, lines))
    assert wrapped.log_files["understood"].item() == clean.log_files["understood"].item() > 0
    assert (rows(wrapped, "job", "verdict"), blockers(wrapped)) == (
        rows(clean, "job", "verdict"),
        blockers(clean),
    )


@pytest.mark.parametrize("service", ["CloudWatch", "Cloud Logging"])
def test_karpenters_log_is_read_from_an_export(tmp_path, service):
    lines = {iso(seconds): karpenter_json(seconds) for seconds in range(0, 90, 10)}
    if service == "CloudWatch":
        text = pd.DataFrame(lines.items(), columns=["@timestamp", "@message"]).to_csv(index=False)
    else:
        entries = [{"jsonPayload": json.loads(line), "timestamp": time} for time, line in lines.items()]
        text = json.dumps(entries, indent=1)
    assert load_lines(tmp_path, [text]).episodes["seconds"].tolist() == [80]


def test_a_later_report_leaves_a_snapshot_of_ray_its_nodes_and_actors(tmp_path):
    files = ray_output.files_of("fractional-hang")
    gs.load(*(file for file in files if file.name != "monitor.log")).save(tmp_path / "saved.gpuscope")
    joined = gs.load(tmp_path / "saved.gpuscope", *(file for file in files if file.name == "monitor.log"))
    assert joined.explain("A").verdict == "blocked"


def test_an_applications_own_json_is_no_log_of_karpenters():
    refusal = "0/3 nodes are available: 3 Insufficient nvidia.com/gpu."
    line = json.dumps({"level": "ERROR", "logger": "submit", "message": refusal})
    assert blockers(gs.parse(f"app: {line}")) == ["insufficient-resource"]
