"""Which jobs Kueue manages, which queues it accepts, and which nodes a flavor leaves a job."""

import pytest

import gpuscope as gs
from tests.support import kueue
from tests.support.ecosystem import GPU, codes, node, obj, only_blocker, scope


@pytest.mark.parametrize(("pods", "expected"), [(1, []), (2, ["insufficient-resource"])])
def test_only_the_nodes_of_its_flavor_count(pods, expected):
    nodes = [node(name, {GPU: "2"}, {"model": name}) for name in ("a100", "t4")]
    flavor = kueue.flavor(nodeLabels={"model": "a100"})
    assert codes(scope(*nodes, flavor, kueue.local(), kueue.queue(), kueue.job(2, pods=pods))) == expected


def test_a_cronjob_names_its_queue_in_its_job_template():
    job = kueue.job(9)
    template = {"metadata": {"labels": job["metadata"]["labels"]}, "spec": job["spec"]}
    cron = obj("batch/v1", "CronJob", "nightly", "ml", spec={"schedule": "@daily", "jobTemplate": template})
    cluster = kueue.cluster(kueue.queue(), cron)
    assert only_blocker(cluster).code == "queue-quota"
    assert "quota-ignored" not in [finding.code for finding in cluster.audit()]


@pytest.mark.parametrize(("version", "expected"), [("0.14.2", ["queue-quota"]), ("0.15.0", [])])
def test_only_older_releases_read_the_queue_from_an_annotation(version, expected):
    job = kueue.job(9)
    job["metadata"]["annotations"] = job["metadata"].pop("labels")
    job["spec"]["suspend"] = False
    objects = [kueue.NODE, kueue.flavor(), kueue.local(), kueue.queue(), job]
    assert codes(gs.from_objects(objects, {"kueue": version}, complete=True), "blocker") == expected


@pytest.mark.parametrize(("policy", "blocked"), [("Hold", 0), ("HoldAndDrain", 1)])
def test_draining_a_queue_stops_what_it_has_admitted(policy, blocked):
    held = {"conditions": [{"type": "QuotaReserved", "status": "True"}]}
    cluster = kueue.cluster(kueue.queue(), kueue.workload("runs", 4, "main", status=held))
    changed = cluster.what_if(patch={"ClusterQueue/main": {"spec": {"stopPolicy": policy}}})
    assert len(changed.changes.blocked) == blocked


def test_a_borrowing_limit_is_the_limit_where_the_lenders_are_not_shown():
    main = kueue.queue(gpus=4, limits={"borrowingLimit": 4}, cohortName="all")
    objects = [kueue.flavor(), kueue.local(), main, kueue.job(9)]
    assert only_blocker(gs.from_objects(objects, complete=False)).numbers["limit"] == 8


GROUP = kueue.groups({"a100": 8})[0]
REFUSED = {
    "more than one": {"resourceGroups": [GROUP, GROUP]},
    "coveredResources": {"resourceGroups": [GROUP | {"coveredResources": [GPU, "cpu"]}]},
    "borrowWithinCohort": {
        "cohortName": "all",
        "preemption": {"borrowWithinCohort": {"policy": "LowerPriority"}},
    },
}


@pytest.mark.parametrize(("words", "spec"), REFUSED.items())
def test_a_queue_that_would_be_refused_admits_nothing_for_sure(words, spec):
    cluster = kueue.cluster(kueue.queue(**spec), kueue.job(1))
    assert words in cluster.audit()[0].summary
    assert cluster.explain().verdict == "undetermined"


def test_an_audit_says_that_it_left_out_the_manifest_of_a_queue_that_exists():
    existing = kueue.queue() | {"status": {"pendingWorkloads": 1}}
    assert "give it alone" in kueue.cluster(existing, kueue.queue(gpus=4)).audit().unknown[0]
