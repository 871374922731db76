"""The maximum of a YuniKorn queue."""

import pytest
import yaml

from tests.support.ecosystem import GPU, node, obj, only_blocker, pod, scope
from tests.support.queues import of_one_job, remarks, verified_changes

NODE = node(offers={GPU: "8"})


def yunikorn(*pods, **settings):
    leaf = {"name": "ml", "resources": {"max": {"vcore": "4", GPU: 2}}, **settings}
    text = yaml.safe_dump(
        {
            "partitions": [
                {"name": "default", "queues": [{"name": "root", "submitacl": "*", "queues": [leaf]}]}
            ]
        }
    )
    return scope(
        NODE, obj("v1", "ConfigMap", "yunikorn-configs", "yunikorn", data={"queues.yaml": text}), *pods
    )


def yunikorn_pod(name, cpu, on=None):
    return pod(name, {"cpu": cpu}, on=on, labels={"queue": "root.ml"}, schedulerName="yunikorn")


def test_yunikorns_maximum_in_vcores():
    assert yunikorn(yunikorn_pod("p", "4")).explain().verdict == "clear"
    full = yunikorn(yunikorn_pod("old", "3", "n1"), yunikorn_pod("p", "1500m"))
    found = only_blocker(full)
    assert (found.resources, found.numbers) == (["cpu"], {"requested": 1.5, "limit": 4, "used": 3})
    [(kind, changed)] = verified_changes(found)
    assert kind == "raise-quota"
    assert "vcore: 4500m" in changed["queues.yaml"]
    assert full.quotas.query("queue == 'root.ml' and resource == 'cpu'")["used"].tolist() == [3]


def test_yunikorn_charges_all_of_a_jobs_roles_to_one_quota():
    found = only_blocker(yunikorn(*of_one_job(yunikorn_pod("leader", "2"), yunikorn_pod("worker", "3"))))
    assert (found.numbers["requested"], found.affected) == (5, 2)


@pytest.mark.parametrize("settings", [{"maxapplications": 1}, {"limits": [{"users": ["*"]}]}])
def test_yunikorns_other_limits_leave_the_gate_unknown(settings):
    assert yunikorn(yunikorn_pod("p", "1"), **settings).explain().verdict == "undetermined"


def test_waiting_helps_pods_that_start_one_by_one():
    found = only_blocker(yunikorn(*of_one_job(yunikorn_pod("a", "3"), yunikorn_pod("b", "3"))))
    assert "quota.few-at-a-time" in remarks(found)


def test_waiting_does_not_help_a_gang_larger_than_its_queue():
    pods = [yunikorn_pod(name, "3") for name in "ab"]
    groups = '[{"name": "w", "minMember": 2, "minResource": {"cpu": "3"}}]'
    for each in pods:
        each["metadata"]["annotations"] = {"yunikorn.apache.org/task-groups": groups}
    assert "quota.never" in remarks(only_blocker(yunikorn(*of_one_job(*pods))))


def in_queues(*pods, **settings):
    """Each pod is like `a0`, in queue `a`, with its GPUs and perhaps its node."""
    leaves = [{"name": name, **settings} for name in "ab"]
    text = yaml.safe_dump(
        {"partitions": [{"queues": [{"name": "root", "submitacl": "*", "queues": leaves}]}]}
    )
    made = [
        pod(
            name,
            {GPU: gpus},
            on=on,
            labels={"queue": f"root.{name[0]}", "applicationId": name},
            schedulerName="yunikorn",
        )
        for name, gpus, on in pods
    ]
    return scope(
        NODE, obj("v1", "ConfigMap", "yunikorn-configs", "yunikorn", data={"queues.yaml": text}), *made
    )


GUARANTEE = {"resources": {"guaranteed": {GPU: 4}}}


@pytest.mark.parametrize(
    ("pods", "settings", "outcomes"),
    [
        ([("a0", 1, "n1"), ("a1", 1, None), ("a2", 1, None)], {"maxapplications": 3}, ["starts"] * 2),
        ([("a0", 1, "n1"), ("a1", 1, None), ("a2", 1, None)], {"maxapplications": 2}, ["unknown"] * 2),
        ([("a0", 8, "n1"), ("b0", 2, None)], {}, ["waits"]),
        ([("a0", 8, "n1"), ("b0", 2, None)], GUARANTEE, ["unknown"]),
        ([("a0", 4, "n1"), ("a1", 2, None), ("b0", 2, None)], GUARANTEE, ["starts"] * 2),
        ([("a0", 4, "n1"), ("a1", 4, None), ("b0", 4, None)], GUARANTEE, ["unknown"] * 2),
    ],
)
def test_an_outcome_that_depends_on_its_order_or_preemption_is_unknown(pods, settings, outcomes):
    assert in_queues(*pods, **settings).waiting["outcome"].tolist() == outcomes
