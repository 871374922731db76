"""What Kueue does next: against recordings of the real one, and where its source decides."""

import gzip
import json
from pathlib import Path

import pytest
import yaml

import gpuscope as gs
from tests.support.ecosystem import GPU, node, obj, pod
from tests.support.kueue import NODE, cluster, flavor, job, local, queue, workload
from tests.support.queues import remarks

RECORDED = Path(__file__).parents[2] / "data/oracle/kueue-admission.jsonl.gz"
LOWER = {"withinClusterQueue": "LowerPriority"}


def config(version="v1beta2", **settings):
    text = yaml.safe_dump({"apiVersion": f"config.kueue.x-k8s.io/{version}", **settings})
    data = {"controller_manager_config.yaml": text}
    return obj("v1", "ConfigMap", "kueue-manager-config", "kueue-system", data=data)


def said(kind, status="True", at="2026-01-01T01:00:00Z", **more):
    return {"type": kind, "status": status, "lastTransitionTime": at, **more}


def outcomes(*objects):
    waiting = cluster(*objects).waiting
    return list(zip(waiting["job"], waiting["outcome"], strict=True))


def blocker(scope, name):
    [found] = [each for each in scope.explain(name) if each.severity == "blocker"]
    return found


def test_it_agrees_with_the_real_kueue():
    size = {"cpu": "100k", "memory": "900Ti", GPU: "10k", "pods": "10k"}
    nodes = [
        NODE
        | {"metadata": {"name": name, "labels": {"gpu-type": name, "zone": "z1", "capacity": "spot"}}}
        | {"status": NODE["status"] | {"allocatable": size, "capacity": size}}
        for name in ("a100", "h100", "l4")
    ]
    names = {"starts": "admitted", "waits": "pending", "never": "pending"}
    cases = [json.loads(line) for line in gzip.decompress(RECORDED.read_bytes()).splitlines()]
    assert {case["outcome"] for case in cases} == {"admitted", "preempts", "pending"}
    for case in cases:
        objects = [*nodes, config(**case["config"]), *case["objects"], case["probe"]]
        [row] = gs.from_objects(objects, complete=True).waiting.to_dict("records")
        victims = sorted(each["workload"] for each in case["victims"] or ())
        found = row["job"], names.get(row["outcome"], row["outcome"]), sorted(row["victims"])
        assert found == (case["probe"]["metadata"]["name"], case["outcome"], victims)
        if case["flavors"]:
            assert set(row["flavors"]) == {name for own in case["flavors"].values() for name in own.values()}


def test_two_preemptors_take_different_victims():
    running = [workload(name, 4, "main", priority=n) for n, name in enumerate(["x", "y"])]
    urgent = [workload(name, 4, priority=9) for name in "abc"]
    waiting = cluster(queue(preemption=LOWER), *running, *urgent).waiting
    assert list(waiting["victims"]) == [["ml/x"], ["ml/y"], []]
    assert list(waiting["outcome"]) == ["preempts", "preempts", "waits"]


def test_a_head_that_does_not_borrow_goes_first():
    queues = queue("main", 2, cohortName="c"), queue("other", 4, cohortName="c"), local("theirs", "other")
    found = outcomes(*queues, workload("borrows", 4, priority=9), workload("owns", 4, queueName="theirs"))
    assert found == [("owns", "starts"), ("borrows", "waits")]


@pytest.mark.parametrize(("reclaim", "winner"), [("Never", "borrows"), ("Any", "second")])
def test_a_borrower_keeps_what_it_got_in_an_earlier_round_unless_it_is_reclaimed(reclaim, winner):
    lender = queue("other", 8, cohortName="c", preemption={"reclaimWithinCohort": reclaim})
    theirs = [workload("first", 4, queueName="theirs", priority=1), workload("second", 4, queueName="theirs")]
    found = outcomes(
        queue("main", 0, cohortName="c"), lender, local("theirs", "other"), workload("borrows", 4), *theirs
    )
    assert {name for name, outcome in found if outcome == "starts"} == {"first", winner}


@pytest.mark.parametrize(("settings", "winner"), [({}, "rich"), ({"fairSharing": {}}, "poor")])
def test_fair_sharing_serves_the_lower_share_first(settings, winner):
    queues = [queue(name, gpus, cohortName="c") for name, gpus in [("main", 0), ("other", 0), ("pool", 8)]]
    waiting = workload("rich", 4, priority=9), workload("poor", 4, queueName="theirs")
    found = outcomes(
        config(**settings), *queues, local("theirs", "other"), workload("old", 4, "main"), *waiting
    )
    assert found[0] == (winner, "starts")
    assert found[1][1] == "waits"


def test_a_stuck_strict_head_keeps_others_from_borrowing_its_quota():
    strict = queue("other", 8, cohortName="c", queueingStrategy="StrictFIFO")
    waiting = workload("head", 8, queueName="theirs"), workload("borrows", 2)
    objects = queue("main", 0, cohortName="c"), strict, local("theirs", "other"), workload("old", 2, "main")
    assert outcomes(*objects, *waiting) == [("head", "waits"), ("borrows", "waits")]


@pytest.mark.parametrize(
    ("resources", "expected"),
    [
        ({}, "never"),
        ({"excludeResourcePrefixes": ["example.com/"]}, "starts"),
        ({"quotaCheckStrategy": "IgnoreUndeclared"}, "starts"),
        (
            {
                "transformations": [
                    {"input": "example.com/slice", "strategy": "Replace", "outputs": {GPU: "500m"}}
                ]
            },
            "starts",
        ),
        (
            {"transformations": [{"input": "example.com/slice", "strategy": "Replace", "outputs": {GPU: 2}}]},
            "never",
        ),
    ],
)
def test_the_configuration_changes_what_is_counted(resources, expected):
    wanted = workload("w", 4)
    for side in wanted["spec"]["podSets"][0]["template"]["spec"]["containers"][0]["resources"].values():
        side["example.com/slice"] = "8"
    sliced = node("sliced", {GPU: "64", "example.com/slice": "64"}, {"model": "a100"})
    assert outcomes(config(resources=resources), queue(), wanted, sliced) == [("w", expected)]
    assert outcomes(config(resources=resources), queue(), wanted) != [("w", "starts")]


def test_a_workload_in_backoff_waits_and_holds_up_nobody():
    conditions = [said("Requeued", "False", reason="PodsReadyTimeout")]
    status = {"conditions": conditions, "requeueState": {"count": 1, "requeueAt": "2026-01-01T02:00:00Z"}}
    objects = (
        queue(queueingStrategy="StrictFIFO"),
        workload("a", 8, status=status, priority=9),
        workload("b", 8),
    )
    assert outcomes(*objects) == [("a", "waits"), ("b", "starts")]
    assert blocker(cluster(*objects), "a").reason.rule == "backoff"


@pytest.mark.parametrize(
    ("settings", "is_ready", "expected"),
    [
        (config(waitForPodsReady={"blockAdmission": True}), "False", "waits"),
        (config(waitForPodsReady={"blockAdmission": True}), "True", "starts"),
        (config(waitForPodsReady={"timeout": "5m"}), "False", "starts"),
        (config("v1beta1", waitForPodsReady={"enable": True}), "False", "waits"),
    ],
)
def test_admission_waits_for_pods_to_be_ready(settings, is_ready, expected):
    old = workload("old", 2, "main", status={"conditions": [said("PodsReady", is_ready)]})
    assert outcomes(settings, queue(), old, workload("w", 2)) == [("w", expected)]


def test_a_stopped_local_queue_named_like_its_cluster_queue_stops_only_its_own_jobs():
    stopped = local("main", stopPolicy="Hold")
    stopped["status"] = {
        "conditions": [said("Active", "False", reason="Stopped", message="LocalQueue is stopped")]
    }
    scope = cluster(queue(), stopped, job(2, "held", queue="main"), job(2, "free"))
    assert blocker(scope, "held").code == "queue-inactive"
    assert scope.explain("free").verdict == "clear"


def test_the_maximum_execution_time_bounds_the_wait():
    status = {"conditions": [said("Admitted")], "accumulatedPastExecutionTimeSeconds": 600}
    old = workload("old", 8, "main", status=status, maximumExecutionTimeSeconds=3600)
    [start_by] = cluster(queue(), old, workload("w", 8)).waiting["start_by"]
    assert start_by.isoformat() == "2026-01-01T01:50:00+00:00"


@pytest.mark.parametrize(
    ("policy", "gpus", "priority", "cause"),
    [
        ({}, 4, 9, "policy-allows-none"),
        (LOWER, 4, 0, "nothing-below"),
        (LOWER, 6, 9, "must-borrow"),
    ],
)
def test_why_preemption_does_not_help(policy, gpus, priority, cause):
    queues = queue("main", 4, cohortName="c", preemption=policy), queue("other", 4, cohortName="c")
    scope = cluster(*queues, workload("old", 7, "main"), workload("w", gpus, priority=priority))
    found = remarks(blocker(scope, "w"))
    assert [each.key for each in found["quota.no-preemption"]["causes"]] == [f"kueue.{cause}"]
    standing = found["quota.standing"]
    assert (standing["deserved"], standing["used"], standing["borrowed"]) == (4, 7, 3)
    assert [each.fields for each in standing["lenders"]] == [{"name": "other", "share": 4}]


def test_victims_that_the_input_lacks_leave_it_unknown():
    main = queue(preemption=LOWER)
    main["status"] = {"flavorsReservation": [{"name": "a100", "resources": [{"name": GPU, "total": "8"}]}]}
    waiting = gs.from_objects([NODE, flavor(), local(), main, job(4)], complete=True).waiting
    assert list(waiting["outcome"]) == ["unknown"]


def test_nodes_that_are_full_of_the_quotas_holders_are_no_second_cause():
    holder = pod("old", {GPU: 64}, on=NODE["metadata"]["name"])
    scope = cluster(queue(gpus=64), workload("old", 64, "main"), holder, job(8))
    assert [each.code for each in scope.explain("train") if each.severity != "info"] == ["queue-quota"]


@pytest.mark.parametrize("waiting", [job(8), workload("train", 8)])
def test_a_higher_priority_lets_it_preempt(waiting):
    scope = cluster(queue(preemption=LOWER), workload("old", 8, "main"), waiting)
    assert list(scope.what_if(priority={"train": 9}).waiting["victims"]) == [["ml/old"]]
