import pytest

import gpuscope as gs
from tests.support import kueue
from tests.support.history import (
    FULL,
    NO_GROWTH,
    UID,
    at,
    created,
    event,
    placed,
    pod,
    preempted_and_back,
    refused,
    rows,
    scope_of,
    started,
)
from tests.support.logs import klog, write
from tests.support.paths import CAPTURES

CASES = CAPTURES.parent / "cases" / "history"
TAINTED = "0/3 nodes are available: 3 node(s) had untolerated taint {a: b}."
NO_QUOTA = (
    "couldn't assign flavors to pod set main: insufficient unused quota for cpu in flavor f, 4 more needed"
)
UNKNOWN_LABEL = 'incompatible requirements, label "gpu-type" does not have known values'
PART_OF_GANG = (
    "Resources were found for 2 pods while 4 are required for gang scheduling. "
    "Additional pods cannot be scheduled due to: no nodes with enough resources were found."
)
LATER = placed("10:30", "other")


def waits(*objects, columns="job seconds ongoing code"):
    return rows(scope_of(*objects).episodes, columns)


def test_events_alone_give_episodes_and_decisions():
    scope = scope_of(
        refused("10:00", "a", last="10:04", count=3), refused("10:05", "a", TAINTED), placed("10:06", "a")
    )
    assert rows(scope.episodes, "system seconds code ended_by") == [
        ("kube-scheduler", 300, "insufficient-resource", "stopped by something else"),
        ("kube-scheduler", 60, "node-taint", "placed"),
    ]
    assert rows(scope.decisions, "verdict count") == [
        ("unschedulable", 3),
        ("unschedulable", 1),
        ("bound", 1),
    ]


def test_an_open_wait_runs_to_the_end_of_the_data():
    assert waits(refused("10:00", "a"), LATER) == [("ml/a", 1800, True, "insufficient-resource")]
    assert waits(pod("a", "08:00"), LATER, columns="seconds gpu_hours") == [(9000, 10)]


def test_a_pod_that_is_deleted_or_long_unmentioned_waits_no_more():
    deleted = event("10:10", "Job/j", "SuccessfulDelete", "Deleted pod: a")
    assert waits(refused("10:00", "a"), deleted, LATER, columns="seconds ended_by") == [(600, "deleted")]
    assert not scope_of(refused("10:00", "a"), deleted).explain()
    old = refused("08:00", "a", last="08:10", count=3)
    assert waits(old, LATER, columns="seconds ongoing") == [(600, False)]


def test_a_series_of_events_may_span_two_waits():
    about = "Workload/job-fit-1a2b3"
    told = [
        event("10:00", about, "Pending", NO_QUOTA, last="10:21", count=2),
        event("10:05", about, "Admitted", "Admitted by ClusterQueue main"),
        event("10:20", about, "Preempted", f"Preempted to accommodate a workload (UID: {UID})"),
    ]
    expected = [("ml/fit", "main", 300, False), ("ml/fit", "main", 600, True)]
    assert waits(*told, LATER, columns="job queue seconds ongoing") == expected


def test_a_gang_and_its_pods_wait_once():
    gang = "2/2 tasks in gang unschedulable: pod group is not ready, 2 Pending, 2 minAvailable"
    full = "0/3 nodes are unavailable: 3 Insufficient nvidia.com/gpu."
    told = [event("10:00", f"PodGroup/train-{UID}", "Unschedulable", gang, "volcano")]
    for name in ("train-worker-0", "train-worker-1"):
        told += [refused("10:00", name, full, by="volcano"), placed("10:10", name, by="volcano")]
    assert waits(*told, columns="system seconds code") == [("volcano", 600, "insufficient-resource")]


@pytest.mark.parametrize(
    ("system", "said"),
    [
        (
            "kube-scheduler",
            refused("10:00", "a", FULL.replace("3 Ins", "1 node(s) were unschedulable, 2 Ins")),
        ),
        ("kube-scheduler", refused("10:00", "a", TAINTED)),
        ("cluster-autoscaler", event("10:00", "Pod/a", "NotTriggerScaleUp", NO_GROWTH, "cluster-autoscaler")),
        ("karpenter", refused("10:00", "a", "Failed to schedule pod, no nodepools found", by="karpenter")),
        ("karpenter", refused("10:00", "a", f"Failed to schedule pod, {UNKNOWN_LABEL}", by="karpenter")),
        ("kai", event("10:00", "PodGroup/a", "Unschedulable", PART_OF_GANG, "kai-scheduler")),
        ("kueue", event("10:00", "Workload/job-a-1a2b3", "Pending", NO_QUOTA, "kueue-admission")),
        (
            "kai",
            event("10:00", "PodGroup/a", "Unschedulable", "Queue 'team' does not exist", "kai-scheduler"),
        ),
    ],
)
def test_the_cause_is_the_one_that_explain_gives(system, said):
    scope = scope_of(said, placed("10:05", "other"))
    first = scope.explain()[0]
    assert rows(scope.episodes, "system code resource") == [
        (system, first.code, next(iter(first.resources), None))
    ]


def test_the_state_gives_an_open_wait_its_exact_cause():
    size = {"cpu": 8, "memory": "8Gi", "pods": 9, "nvidia.com/gpu": 2}
    status = {"allocatable": size, "conditions": [{"type": "Ready", "status": "True"}]}
    nodes = [
        {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "status": status} for name in "abc"
    ]
    scope = gs.from_objects([*nodes, pod("a", "10:00"), refused("10:05", "a")], complete=True)
    assert list(scope.episodes["code"]) == [scope.explain("a")[0].code] == ["request-too-large"]


def test_an_autoscaler_adds_a_decision_and_no_second_wait():
    no_growth = event("10:01", "Pod/a", "NotTriggerScaleUp", NO_GROWTH, "cluster-autoscaler")
    scope = scope_of(refused("10:00", "a", last="10:05", count=2), no_growth, placed("10:06", "a"))
    assert rows(scope.episodes, "seconds code") == [(360, "insufficient-resource")]
    assert list(scope.decisions["verdict"]) == ["unschedulable", "no scale-up", "bound"]


def test_a_described_event_tells_how_long():
    scope = gs.parse(
        "LAST SEEN  TYPE  REASON  OBJECT  MESSAGE\n"
        f"2m (x9 over 40m)  Warning  FailedScheduling  pod/a  {FULL}"
    )
    assert rows(scope.episodes, "start seconds ongoing") == [(None, 2400, True)]
    assert list(scope.decisions["count"]) == [9]


def logged(time, message):
    return klog(f"0302 {time}:00", message, "schedule_one.go")


UNFIT = f'"Unable to schedule pod; no fit; waiting" pod="ml/a" err="{FULL}"'
BOUND = '"Successfully bound pod to node" pod="ml/a" node="gpu-1"'


@pytest.mark.parametrize("earlier", ["log", "state"])
def test_a_wait_across_a_snapshot_and_a_later_log_is_one(earlier, tmp_path):
    first = scope_of(pod("a", "09:00"))
    if earlier == "log":
        first = gs.load(
            write(tmp_path / "1.log", [logged("09:00", UNFIT), logged("09:05", UNFIT)]), year=2026
        )
    later = write(tmp_path / "2.log", [logged("10:00", UNFIT), logged("10:10", BOUND)])
    both = gs.load(first.save(tmp_path / "first.gpuscope"), later, year=2026)
    assert rows(both.episodes, "seconds ongoing ended_by") == [(4200, False, "placed")]


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        ("kueue-log-no-history/kueue.log", ("kueue", 1200, "queue-quota", "nvidia.com/gpu", 8)),
        ("ray-log-no-episodes/monitor.log", ("ray-autoscaler", 2280, "insufficient-resource", "GPU", 5)),
    ],
)
def test_a_controllers_log_gives_its_wait(log, expected):
    scope = gs.load(CASES / log)
    assert rows(scope.episodes, "system seconds code resource gpus") == [expected]
    assert scope.explain().verdict != "blocked"


def test_a_preemption_loses_the_time_since_the_start():
    replacement = pod("train-bbbbb", "10:06", node="gpu-3")
    replacement["metadata"]["ownerReferences"] = [{"kind": "Job", "name": "train", "controller": True}]
    totals = scope_of(*preempted_and_back(), replacement).gpu_hours.set_index("code")
    assert totals.loc["preempted", "lost"] == pytest.approx(4 * 52 / 60)
    assert totals.loc["insufficient-resource", "waiting"] == pytest.approx(4 * 13.5 / 60)


@pytest.mark.parametrize("table", ["history", "episodes", "decisions", "gpu_hours"])
def test_a_table_has_its_types_with_and_without_rows(table):
    empty = getattr(gs.parse(FULL), table)
    assert empty.empty and empty.dtypes.equals(getattr(scope_of(*preempted_and_back()), table).dtypes)


def test_a_pod_that_is_created_again_under_its_name_starts_a_new_wait():
    first = refused("08:00", "a", last="08:10", count=3, uid="first")
    again = [refused("10:00", "a", uid="second"), placed("10:10", "a", uid="second")]
    assert waits(first, *again, columns="seconds ended_by") == [(600, "no longer mentioned"), (600, "placed")]
    assert waits(first, pod("a", "10:00"), LATER, columns="seconds ongoing") == [(600, False), (1800, True)]
    assert set(scope_of(first, *again).decisions["verdict"]) == {"unschedulable", "bound"}


def test_a_refusal_in_the_second_of_a_preemption_explains_the_wait_after_it():
    about = "Workload/job-fit-1a2b3"
    told = [
        event("10:00", about, "Admitted", "Admitted by ClusterQueue main"),
        event("10:20", about, "Pending", NO_QUOTA),
        event("10:20", about, "Preempted", f"Preempted to accommodate a workload (UID: {UID})"),
    ]
    assert waits(*told, LATER) == [("ml/fit", 600, True, "queue-quota")]


def _refusal(time, name="a"):
    return klog(f"0302 {time}:00", f'"Unable to schedule pod; no fit; waiting" pod="ml/{name}" err="{FULL}"')


def _binding(time, name="a"):
    return klog(f"0302 {time}:00", f'"Successfully bound pod to node" pod="ml/{name}" node="n"')


def test_an_hour_of_silence_in_a_log_parts_two_pods_of_one_name(tmp_path):
    lines = [*map(_refusal, ("08:00", "08:05", "11:00", "11:05")), _binding("11:06")]
    scope = gs.load(write(tmp_path / "a.log", lines), year=2026)
    assert rows(scope.episodes, "seconds ended_by") == [(300, "no longer mentioned"), (360, "placed")]
    write(tmp_path / "a.log", lines[:2])
    write(tmp_path / "b.log", lines[2:])
    assert rows(gs.load(tmp_path, year=2026).episodes, "seconds") == [(11160,)]


def test_a_job_that_fails_for_a_lost_pod_loses_all_its_work():
    told = [
        each
        for name in ("train-aaaaa", "train-bbbbb", "train-ccccc")
        for each in (created("09:00", "train", name), placed("09:00", name), started("09:00", name))
    ]
    container = {"name": "main", "image": "x", "resources": {"limits": {"nvidia.com/gpu": 4}}}
    spec = {"parallelism": 3, "template": {"spec": {"containers": [container]}}}
    metadata = {"name": "train", "namespace": "ml", "uid": "j"}
    told += [
        {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec},
        event("11:00", "Pod/train-aaaaa", "Preempted", f"Preempted by pod {UID} on node gpu-1"),
    ]

    def lost(failed_at, *more):
        failure = event(failed_at, "Job/train", "BackoffLimitExceeded", "Job has reached the limit")
        return rows(scope_of(*told, failure, *more).gpu_hours, "code lost")

    assert lost("11:00") == [("preempted", 24)]
    assert lost("12:00") == [("preempted", 8)]
    assert lost("11:05", placed("11:01", "train-ddddd")) == [("preempted", 8)]


def test_a_mistyped_kind_in_a_sheet_gets_a_note(tmp_path):
    kinds = ("pods", "Pdo", "Endpoints", "NodeClaim", "Worklaod", "job.batch")
    lines = [f"2026-03-02T10:00:00Z,{kind},a,Scheduled,assigned" for kind in kinds]
    scope = gs.load(write(tmp_path / "e.csv", ["time,kind,name,reason,message", *lines]))
    assert [note.split(":")[1] for note in scope.notes] == ["3", "6"]


FIT = "Workload/job-fit-1a2b3"


def _admission(time, queued, checked=0, admitted=None):
    reserved = f"Quota reserved in ClusterQueue q, wait time since queued was {queued}s"
    passed = f"Admitted by ClusterQueue q, wait time since reservation was {checked}s"
    return event(time, FIT, "QuotaReserved", reserved), event(admitted or time, FIT, "Admitted", passed)


def test_an_admission_tells_of_a_wait_whose_events_have_expired():
    assert waits(*_admission("10:00", 7200)) == [("ml/fit", 7200, False, None)]
    assert waits(event("09:50", FIT, "Pending", NO_QUOTA), *_admission("10:00", 7200, 1200, "10:20")) == [
        ("ml/fit", 7200, False, "queue-quota"),
        ("ml/fit", 1200, False, "queue-waiting"),
    ]


def test_an_evicted_workload_waits_until_it_is_admitted_again():
    stopped = event("11:00", FIT, "EvictedDueToClusterQueueStopped", "The ClusterQueue is stopped")
    again = event("11:30", FIT, "Admitted", "Admitted by ClusterQueue q")
    assert waits(*_admission("10:00", 0), stopped, again, columns="seconds") == [(1800,)]


@pytest.mark.parametrize(
    ("spec", "code"), [({"active": False}, "suspended"), ({"priority": 9}, "queue-quota")]
)
def test_a_queued_job_that_was_never_refused_has_the_cause_that_explain_gives(spec, code):
    objects = [
        *(kueue.NODE, kueue.flavor(), kueue.local(), kueue.job(4, "fit"), LATER),
        kueue.queue(preemption={"withinClusterQueue": "LowerPriority"}),
        kueue.workload("low", 8 if "priority" in spec else 2, "main", created=at("10:00"), priority=0),
        kueue.workload("job-fit-1a2b3", 4, created=at("10:00"), owner=("Job", "fit"), **spec),
        event("10:00", "Job/fit", "CreatedWorkload", "Created Workload: ml/job-fit-1a2b3"),
    ]
    episodes = gs.from_objects(objects, complete=True).episodes
    assert episodes["code"][episodes["job"] == "ml/fit"].tolist() == [code]


def test_a_wait_for_the_first_node_is_an_episode(tmp_path):
    said = '"Unable to schedule pod; no nodes are registered to the cluster; waiting" pod="ml/a"'
    scope = gs.load(write(tmp_path / "a.log", [klog("0302 10:00:00", said), _binding("10:04")]), year=2026)
    assert rows(scope.episodes, "seconds") == [(240,)] and scope.episodes["code"].notna().all()


def test_a_sheet_is_read_in_the_zone_of_the_logs(tmp_path):
    write(
        tmp_path / "e.csv",
        ["time,object,namespace,reason,message", f"2026-03-02 19:00,pod/a,ml,FailedScheduling,{FULL}"],
    )
    write(tmp_path / "a.log", [_binding("19:10")])
    assert rows(gs.load(tmp_path, year=2026, tz="Asia/Tokyo").episodes, "seconds ongoing") == [(600, False)]


@pytest.mark.parametrize(
    ("reason", "type", "message", "what"),
    [
        (
            "UnexpectedAdmissionError",
            "Warning",
            "Allocate failed due to no healthy devices present",
            "failed",
        ),
        ("OutOfnvidia.com/gpu", "Warning", "Node didn't have enough resource: nvidia.com/gpu", "failed"),
        (
            "LowNodeUtilization",
            "Normal",
            "pod eviction from gpu-1 node by sigs.k8s.io/descheduler",
            "evicted",
        ),
        ("Descheduled", "Normal", "pod evicted by sigs.k8s.io/deschedulerNodeTaint", "evicted"),
    ],
)
def test_the_kubelet_and_the_descheduler_end_a_pod(reason, type, message, what):
    scope = scope_of(placed("09:00", "a"), event("09:01", "Pod/a", reason, message, type=type))
    assert rows(scope.history, "what node") == [("placed", "gpu-1"), (what, "gpu-1")]


def test_a_job_in_its_requeue_backoff_still_waits():
    scope = gs.load(CAPTURES / "kueue" / "pods-ready-timeout" / "cluster.yaml")
    assert rows(scope.episodes[scope.episodes["ongoing"]], "job") == [("llm/llama",)]


@pytest.mark.parametrize(("why", "expected"), [("PodsReadyTimeout", [(1200, True)]), ("Deactivated", [])])
def test_an_evicted_job_goes_back_to_its_queue(why, expected):
    about = "Workload/job-fit-1a2b3"
    told = [event("10:00", about, "Admitted"), event("10:10", about, f"EvictedDueTo{why}", "So it is")]
    assert waits(*told, LATER, columns="seconds ongoing") == expected


def test_a_refusal_that_names_no_resource_starts_no_new_episode():
    folder = CAPTURES / "volcano" / "seed-pods-zero"
    scope = gs.load(folder / "cluster.yaml", folder / "scheduler.log")
    assert rows(scope.episodes, "code resource ongoing") == [("queue-quota", "pods", True)]
