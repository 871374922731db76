import pytest
import yaml

import gpuscope as gs
from tests.support import kueue
from tests.support.history import UID, at, created, event, placed, pod, refused, rows, scope_of, started

EVICTED = "Marking for deletion Pod ml/{}"
PREEMPTED = f"Preempted by pod {UID} on node gpu-1"
OVER_QUOTA = (
    'Error creating: pods "train-ddddd" is forbidden: exceeded quota: gpu, '
    "requested: requests.nvidia.com/gpu=4, used: requests.nvidia.com/gpu=12, "
    "limited: requests.nvidia.com/gpu=12"
)


def lost(scope):
    return scope.gpu_hours["lost"].sum()


def container(since, until=None, name="main", code=0, **more):
    run = {"startedAt": at(since)} | ({"finishedAt": at(until), "exitCode": code} if until else {})
    return {"name": name, "state": {"terminated" if until else "running": run}, **more}


def job(pods, gpus=4):
    template = {"spec": pod("", "09:00", gpus)["spec"]}
    metadata = {"name": "train", "namespace": "ml", "uid": "train", "creationTimestamp": at("09:00")}
    spec = {"parallelism": pods, "template": template}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": metadata,
        "spec": spec,
        "status": {"active": 1},
    }


def of_job(own):
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "train", "uid": "train", "controller": True}
    return own | {"metadata": own["metadata"] | {"ownerReferences": [owner]}}


def dumps(folder, *listings):
    for number, items in enumerate(listings):
        listing = yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": items})
        text = f"# kubectl get pods,events -A -o yaml\n{listing}"
        (folder / f"{number}.yaml").write_text(text, encoding="utf-8")
    return gs.load(folder)


@pytest.mark.parametrize(("phase", "code", "what"), [("Succeeded", 0, "finished"), ("Failed", 1, "failed")])
def test_a_pod_that_has_ended_loses_nothing_to_an_eviction(phase, code, what):
    ended = pod(
        "a", "10:00", node="gpu-1", phase=phase, containerStatuses=[container("10:00", "10:10", code=code)]
    )
    scope = scope_of(ended, event("10:45", "Pod/a", "TaintManagerEviction", EVICTED.format("a")))
    assert list(scope.history["what"])[-1] == what
    assert scope.gpu_hours.empty
    assert "evicted" not in [finding.code for finding in scope.explain("a")]


@pytest.mark.parametrize(("finished", "last"), [("train", "finished"), ("other", "evicted")])
def test_nor_does_a_job_that_has_finished(finished, last):
    scope = scope_of(
        created("10:00", "train", "train-aaaaa"),
        started("10:00", "train-aaaaa"),
        event("10:10", f"Job/{finished}", "Completed", "Job completed"),
        event("10:45", "Pod/train-aaaaa", "TaintManagerEviction", EVICTED.format("train-aaaaa")),
    )
    assert list(scope.history["what"])[-1] == last
    assert len(scope.gpu_hours) == (last == "evicted")


@pytest.mark.parametrize("restarts", [1, 5])
def test_a_container_that_restarted_loses_only_its_last_run(restarts):
    before = container("08:00", "09:59", code=1)["state"]
    statuses = [
        container("10:00", restartCount=restarts, lastState=before),
        container("10:29", name="sidecar"),
    ]
    victim = pod("a", "08:00", node="gpu-1", containerStatuses=statuses)
    assert lost(scope_of(victim, event("10:30", "Pod/a", "Preempted", PREEMPTED))) == 2


def test_each_pod_of_a_stopped_job_loses_its_own_time():
    told = [event("09:00", "Workload/job-train-1a2b3", "Admitted", "Admitted by ClusterQueue main")]
    # The first is replaced by the last.
    for time, name in (("09:00", "aaaaa"), ("09:30", "bbbbb"), ("10:15", "ccccc")):
        told += [created(time, "train", f"train-{name}"), started(time, f"train-{name}")]
    told.append(
        event("10:30", "Workload/job-train-1a2b3", "Preempted", "Preempted to accommodate a workload")
    )
    assert lost(scope_of(job(2), *told)) == 4 * 1 + 4 * 0.25


@pytest.mark.parametrize("later", [[pod("a", "10:40", 1, "gpu-2")], []])
def test_a_victim_has_the_size_that_it_had_then(tmp_path, later):
    other, stop = pod("other", "10:45", node="gpu-2"), event("10:30", "Pod/a", "Preempted", PREEMPTED)
    assert lost(dumps(tmp_path, [pod("a", "10:00", 8, "gpu-1")], [*later, other, stop])) == 4


def test_a_later_dump_without_the_pod_keeps_its_wait(tmp_path):
    first = [pod("a", "10:00"), placed("10:30", "other")]
    scope = dumps(tmp_path, first, [pod("other", "11:00", node="gpu-1")])
    assert rows(scope.episodes, "job seconds ongoing gpu_hours") == [("ml/a", 1800, False, 2)]


@pytest.mark.parametrize(("running", "gpus"), [(0, 16), (3, 4)])
def test_a_job_waits_only_for_the_pods_that_it_lacks(running, gpus):
    own = [of_job(pod(f"train-{number}", "09:00", node="gpu-1")) for number in range(running)]
    refusal = event("09:00", "Job/train", "FailedCreate", OVER_QUOTA, "job-controller", last="09:30", count=9)
    assert rows(scope_of(job(4), *own, refusal).episodes, "code gpus") == [("namespace-quota", gpus)]


@pytest.mark.parametrize(
    ("finishes", "allocated"), [(["10:15"], [("10:00", 8), ("10:15", 4)]), ([], [("10:00", 4)])]
)
def test_a_finished_pod_gives_its_quota_back(finishes, allocated):
    admitted = kueue.workload("job-train-1a2b3", 4, "main", owner="train")
    admitted["spec"]["podSets"][0]["count"] = 2
    admitted["status"]["admission"]["podSetAssignments"][0] |= {"count": 2, "resourceUsage": {kueue.GPU: "8"}}
    admitted["status"]["conditions"] = [
        {"type": "Admitted", "status": "True", "lastTransitionTime": at("10:00")}
    ]
    admitted["status"]["reclaimablePods"] = [{"name": "main", "count": 1}]
    done = [
        of_job(
            pod("train-0", "10:00", node="a", phase="Succeeded", containerStatuses=[container("10:00", end)])
        )
        for end in finishes
    ]
    history = scope_of(job(2), admitted, *done).quota_history
    assert [(f"{time:%H:%M}", value) for time, value in rows(history, "time value")] == allocated


def test_an_export_of_each_change_shows_every_admission():
    about = "Workload/job-train-1a2b3"
    first = event("10:00", about, "Admitted", "Admitted by ClusterQueue main")
    repeats = [first | {"lastTimestamp": at(f"10:{n}0"), "count": n // 2 + 1} for n in (0, 2, 4)]
    stops = [event(f"10:{n}0", about, "Preempted", f"Preempted to accommodate workload {n}") for n in (1, 3)]
    scope = scope_of(*repeats, *stops)
    assert list(scope.history["what"]) == ["admitted", "preempted"] * 2 + ["admitted"]
    assert list(scope.quota_history["value"]) == [1, 0, 1, 0, 1]


@pytest.mark.parametrize("copies", [1, 2])
def test_an_event_that_a_spreadsheet_repeats_counts_once(tmp_path, copies):
    said = refused("10:00", "a", last="10:25", count=6)
    (tmp_path / "events.yaml").write_text(yaml.safe_dump(said), encoding="utf-8")
    row = f"{said['lastTimestamp']},ml,a,FailedScheduling,{said['message']},6"
    if copies > 1:
        (tmp_path / "events.csv").write_text(
            f"time,namespace,pod,reason,message,count\n{row}\n", encoding="utf-8"
        )
    assert rows(gs.load(tmp_path).decisions, "count first_seen")[0][0] == 6
