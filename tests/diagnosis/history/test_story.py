import pytest

from tests.support.history import (
    at,
    created,
    event,
    placed,
    pod,
    preempted_and_back,
    refused,
    scope_of,
    started,
)


@pytest.mark.parametrize("name", ["train", "ml/train", "job/train", "train-aaaaa"])
def test_a_preempted_job_is_told_by_any_of_its_names(name):
    told = str(scope_of(*preempted_and_back()).explain(name))
    assert all(fact in " ".join(told.split()) for fact in ("09:52", "ml/hotfix", "gpu-12", "14 min", "10:06"))


def test_a_job_that_is_gone_has_its_story():
    life = [
        created("09:00", "train", "train-aaaaa"),
        placed("09:00", "train-aaaaa"),
        started("09:01", "train-aaaaa"),
    ]
    scope = scope_of(*life, event("11:00", "Job/train", "Completed", "Job completed"))
    (story,) = scope.explain("train")
    assert (story.code, story.severity, story.subject.kind) == ("history", "info", "Job")
    assert "11:00" in story.summary and not scope.explain("other/train")


def test_a_job_that_only_waits_has_none():
    assert "history" not in [finding.code for finding in scope_of(refused("10:00", "a")).explain("a")]


def test_a_preempted_pod_blocks_until_its_replacement_has_a_node():
    def stops(events):
        return [finding.severity for finding in scope_of(*events).explain() if finding.code == "preempted"]

    assert (stops(preempted_and_back()[:-2]), stops(preempted_and_back())) == (["blocker"], ["info"])


@pytest.mark.parametrize(
    ("first", "second"), [("q8w2z", "zz4rt"), ("0-q8w2z", "0-zz4rt"), ("worker-0", "worker-0")]
)
def test_a_job_that_only_its_pods_names_show_has_its_story(first, second):
    stop = event("09:30", f"Pod/bert-{first}", "Preempted", "Preempted by ml/hot on node gpu-1")
    other = placed("09:40", "bert-large-0")
    scope = scope_of(placed("09:00", f"bert-{first}"), stop, other, placed("09:58", f"bert-{second}"))
    (story,) = scope.explain("ml/bert")
    assert story.subject.name == "bert" and "28 min" in story.summary
    assert not scope.explain("other/bert") and not scope.explain("ber")


def test_a_scale_down_is_an_eviction():
    moved = event("10:00", "Pod/a", "ScaleDown", "deleting pod for node scale down", "cluster-autoscaler")
    assert scope_of(placed("09:00", "a"), moved).history["what"].tolist() == ["placed", "evicted"]


@pytest.mark.parametrize(("since", "is_told"), [("08:00:20", True), ("09:58", False)])
def test_a_job_waited_since_its_submission_only_if_the_input_shows_that(since, is_told):
    metadata = {"name": "train", "namespace": "ml", "uid": "j", "creationTimestamp": at("08:00")}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "status": {"active": 1}}
    name = "train-aaaaa"
    scope = scope_of(job, created(since, "train", name), refused(since, name), placed("10:00", name))
    (story,) = (finding for finding in scope.explain("train") if finding.code == "history")
    assert ("waited 2 h" in story.summary) == is_told


@pytest.mark.parametrize("replaced", ["10:25", "10:26"])
def test_a_job_that_runs_again_at_once_still_tells_of_its_eviction(replaced):
    stop = event(
        "10:25", "Pod/train-aaaaa", "TaintManagerEviction", "Marking for deletion Pod ml/train-aaaaa"
    )
    new = pod("train-bbbbb", replaced, node="gpu-2")
    new["metadata"]["ownerReferences"] = [
        {"apiVersion": "batch/v1", "kind": "Job", "name": "train", "controller": True}
    ]
    told = [created("10:00", "train", "train-aaaaa"), placed("10:00", "train-aaaaa"), stop]
    summary = scope_of(*told, new, started("10:26:05", "train-bbbbb")).explain("train")[0].summary
    assert "evicted at 10:25:00" in summary and "running again since 10:26:05" in summary


def test_a_victim_that_is_slow_to_exit_does_not_fail_as_well():
    ended = [{"name": "main", "state": {"terminated": {"finishedAt": at("10:22"), "exitCode": 137}}}]
    victim = pod("train-aaaaa", "10:00", node="gpu-1", phase="Failed", containerStatuses=ended)
    victim["metadata"]["ownerReferences"] = [
        {"apiVersion": "batch/v1", "kind": "Job", "name": "train", "controller": True}
    ]
    stop = event("10:20", "Workload/job-train-1a2b3", "Preempted", "Preempted to accommodate a workload")
    assert list(scope_of(victim, stop).history["what"]) == ["placed", "preempted"]
