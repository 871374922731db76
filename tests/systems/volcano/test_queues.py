import math

import pytest
import yaml

import gpuscope as gs
from tests.support.paths import CAPTURES
from tests.support.volcano import (
    GPU,
    OPEN_QUEUE,
    blockers,
    capability,
    codes,
    config,
    explain,
    guarantee,
    job,
    node,
    pod,
    pod_group,
    pod_spec,
    proven,
    queue,
    running,
    task,
)

NODES = [node("a", **{"rdma/hca": "4"}), node("b")]
CAPPED = queue("q", capability={GPU: "4"})
SMALL = job("train", "q", task("worker", 1, 2))


@pytest.mark.parametrize(
    ("version", "short"),
    [
        ("1.7.0", ["rdma/hca"]),
        ("1.8.2", []),
        ("1.9.0-alpha.0", ["pods", "rdma/hca"]),
        ("1.9.0", []),
        (None, []),
    ],
)
def test_only_some_releases_zero_what_a_capability_leaves_out(version, short):
    found = blockers(
        explain([*NODES, CAPPED, job("train", "q", task("w", 1, 2, {"rdma/hca": "1"}))], version=version)
    )
    assert sorted(resource for finding in found for resource in finding.resources) == short
    assert all(finding.fixes[0].verified for finding in found)


@pytest.mark.parametrize(("version", "expected"), [("1.8.1", []), ("1.9.0", ["queue-quota"]), ("1.10.0", [])])
def test_a_pod_limit_binds_only_in_some_releases(version, expected):
    objects = [*NODES, queue("q", capability={GPU: "8", "pods": "1"}), job("train", "q", task("w", 2, 1))]
    assert codes(explain(objects, version=version)) == expected


def test_the_release_comes_from_the_schedulers_image():
    scheduler = pod("volcano-scheduler-x", 0, on="a")
    scheduler["spec"]["containers"][0]["image"] = "volcanosh/vc-scheduler:v1.9.0-alpha.0"
    assert explain([*NODES, CAPPED, SMALL, scheduler])[0].resources == ["pods"]


@pytest.mark.parametrize(("version", "total"), [("1.10.0", 8), ("1.11.0", 16)])
def test_nodes_that_are_not_ready_count_from_1_11(version, total):
    scope = gs.from_objects(
        [node("a"), node("b", ready=False), queue("q")], versions={"volcano": version}, complete=True
    )
    row = scope.quotas.set_index("resource").loc[GPU]
    assert (row["limit"], row["effective_limit"]) == (math.inf, total)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (config(["gang"], ["overcommit", "proportion"]), {"queue-quota", "queue-share"}),
        (
            config(["gang", "overcommit"], [{"name": "proportion", "enabledAllocatable": False}]),
            {"queue-share"},
        ),
        (
            config([{"name": "overcommit", "arguments": {"overcommit-factor": 2}}, "proportion"]),
            {"queue-quota"},
        ),
        (config(["overcommit", "proportion"], actions="allocate"), set()),
    ],
)
def test_the_configmap_decides_who_votes(settings, expected):
    assert set(codes(explain([*NODES, CAPPED, pod_group("big", "q", 20, "Pending"), settings]))) == expected


def test_a_missing_or_broken_configmap_is_noted():
    broken = config(["gang"]) | {"data": {"volcano-scheduler.conf": "tiers: ["}}
    scope = gs.from_objects([*NODES, CAPPED, SMALL, broken], complete=True)
    assert scope.explain().verdict == "clear"
    assert any("not a Volcano configuration" in note for note in scope.notes)
    assert any("stock actions are assumed" in note for note in scope.notes)


def test_guarantees_are_lowered_by_just_enough():
    others = [
        queue(name, guarantee={"resource": {GPU: amount}}) for name, amount in (("x", "10"), ("y", "4"))
    ]
    finding = explain([*NODES, queue("q"), *others, job("train", "q", task("w", 1, 5))])[0]
    assert finding.numbers == {"requested": 5, "limit": 2, "used": 0}
    assert proven(finding)[0] == [guarantee("x", 7)]


def test_a_raised_capability_leaves_room_after_older_jobs():
    objects = [*NODES, CAPPED, *running("old", "q", 4, "a"), pod_group("first", "q", 2, "Pending"), SMALL]
    assert proven(explain(objects, "train")[0])[0] == [capability("q", 8)]


def test_a_group_that_can_never_run_holds_quota():
    stuck = [pod_group("stuck", "q", 12, "Inqueue"), pod("stuck-0", 12, "stuck")]
    objects = [*NODES, queue("q", capability={GPU: "12"}), *stuck, SMALL]
    assert [f.severity for f in explain(objects, "stuck") if f.code == "quota-held-idle"] == ["warning"]
    assert [("delete", "PodGroup")] in proven(explain(objects, "train")[0])
    holders = gs.from_objects(objects, complete=True).quota_holders.set_index("resource").loc[GPU]
    assert (holders["used"], holders["reserved"]) == (0, 12)


def test_a_closed_queue_stops_submitted_jobs_only_from_1_12():
    objects = [*NODES, queue("q", "Closing"), pod_group("g", "q", 1, "Inqueue"), pod("g-0", 1, "g")]
    assert explain(objects, version="1.11.0").verdict == "clear"
    assert proven(explain(objects, version="1.12.0")[0]) == [[OPEN_QUEUE]]


def test_only_leaves_of_a_hierarchy_hold_jobs():
    tree = [queue("q"), queue("leaf", parent="q"), queue("lost", parent="nowhere")]
    objects = [*NODES, *tree, config(["gang", {"name": "capacity", "enableHierarchy": True}])]
    assert proven(explain([*objects, SMALL])[0]) == [[("train", "/spec/queue", "leaf")]]
    orphaned = explain([*objects, job("train", "lost", task("w", 1, 1))])[0].reason
    assert (orphaned.rule, orphaned.fields["parent"]) == ("volcano-orphan", "nowhere")


def test_a_queue_is_confined_to_its_node_groups():
    nodes = [
        node(name, gpus, {"volcano.sh/nodegroup-name": name}) for name, gpus in (("small", 1), ("big", 8))
    ]
    affinity = {"nodeGroupAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": ["small"]}}
    objects = [*nodes, queue("q", affinity=affinity), SMALL]
    assert explain(objects).verdict == "clear"
    (finding,) = blockers(explain([*objects, config(["gang", "proportion", "nodegroup"])]))
    path = "/spec/affinity/nodeGroupAffinity/requiredDuringSchedulingIgnoredDuringExecution"
    assert (finding.code, proven(finding)) == ("node-affinity", [[("q", f"{path}/-", "big")]])


def test_a_plain_pod_is_judged_by_the_group_that_it_would_get():
    plain = pod("notebook", 6)
    plain["metadata"]["annotations"] = {"scheduling.volcano.sh/queue-name": "q"}
    assert explain([*NODES, CAPPED, plain])[0].numbers == {"requested": 6, "limit": 4, "used": 0}
    assert codes(explain([*NODES, CAPPED, pod("orphan", 1, "gone")])) == ["missing-reference"]


def test_a_ray_cluster_is_one_gang():
    cluster = {
        "apiVersion": "ray.io/v1",
        "kind": "RayCluster",
        "metadata": {"name": "rc", "namespace": "ml", "labels": {"volcano.sh/queue-name": "q"}},
        "spec": {
            "headGroupSpec": {"template": {"spec": pod_spec(0)}},
            "workerGroupSpecs": [{"groupName": "w", "replicas": 3, "template": {"spec": pod_spec(2)}}],
        },
    }
    assert explain([*NODES, CAPPED, cluster])[0].numbers == {"requested": 6, "limit": 4, "used": 0}


def test_min_resources_takes_each_tasks_minimum_first():
    tasks = (task("spare", 4, 4, minAvailable=1), task("main", 2, 1))
    assert explain([*NODES, CAPPED, job("train", "q", *tasks, minAvailable=4)])[0].numbers["requested"] == 10


def test_manifests_alone_prove_a_refusal_but_never_a_pass():
    manifest = {key: value for key, value in CAPPED.items() if key != "status"}
    assert gs.parse(yaml.safe_dump_all([manifest, SMALL])).explain().verdict == "undetermined"
    assert codes(gs.parse(yaml.safe_dump_all([manifest, job("big", "q", task("w", 3, 2))])).explain()) == [
        "queue-quota"
    ]
    assert codes(gs.parse(yaml.safe_dump(SMALL)).explain()) == []


@pytest.mark.parametrize("junk", [None, "x", -1, [], ["x"], {"x": []}, 1e30])
def test_fields_of_any_type_give_an_answer(junk):
    spec = dict.fromkeys(("weight", "capability", "guarantee", "deserved", "parent", "affinity"), junk)
    group = pod_group("g", "q", 1, "Pending") | {
        "spec": dict.fromkeys(("queue", "minMember", "minResources"), junk)
    }
    jobs = [job("j", "q", task("w", junk, 1, minAvailable=junk), junk, minAvailable=junk), job("k", junk)]
    scope = gs.from_objects(
        [*NODES, queue("q", **spec), group, *jobs, SMALL, config(["gang", "capacity", "nodegroup"])],
        complete=True,
    )
    assert all(isinstance(finding.fixes, list) for finding in scope.explain())
    assert "q" in set(scope.quotas["queue"])
    assert not any("defect in gpuscope" in note for note in scope.notes)


def test_a_what_if_on_a_quota_a_guarantee_or_a_weight():
    scope = gs.from_objects(
        [*NODES, CAPPED, queue("other"), job("train", "q", task("w", 3, 2))], complete=True
    )
    raised = scope.what_if(quota={"q": {GPU: 6}})
    assert (scope.explain().verdict, raised.explain().verdict) == ("blocked", "clear")
    assert raised.what_if(guarantee={"other": {GPU: 11}}).explain()[0].numbers["limit"] == 5
    with pytest.raises(gs.InputError, match="whole number"):
        scope.what_if(weight={"q": 0})


def test_a_changed_job_is_judged_by_the_group_that_it_would_get():
    scope = gs.load(CAPTURES / "volcano" / "guarantee-shrinks-capability" / "cluster.yaml")
    assert codes(scope.what_if(requests={"finetune": {GPU: 1}}).explain()) == []


def test_a_new_job_is_held_to_the_share_that_its_pods_would_bring():
    competitor = [queue("rival", weight=3), *running("r", "rival", 8, "a"), pod("r-1", 8, "r")]
    objects = [*NODES, queue("q"), *competitor]
    assert codes(explain([*objects, job("train", "q", task("w", 1, 4))], "train")) == []
    finding = explain([*objects, job("train", "q", task("w", 1, 5))], "train")[0]
    assert (finding.code, finding.numbers["limit"]) == ("queue-share", 4)


@pytest.mark.parametrize(
    ("version", "gate", "expected"),
    [
        ("1.9.0", "example.com/hold", ["queue-quota"]),
        ("1.10.0", "example.com/hold", []),
        (None, "example.com/hold", []),
        (None, "scheduling.volcano.sh/queue-allocation-gate", ["queue-quota"]),
    ],
)
def test_a_gated_pod_reserves_no_quota_from_1_10(version, gate, expected):
    gated = pod("held-0", 4, "held")
    gated["spec"]["schedulingGates"] = [{"name": gate}]
    objects = [*NODES, CAPPED, pod_group("held", "q", 4, "Inqueue"), gated, SMALL]
    assert codes(explain(objects, "train", version=version)) == expected


@pytest.mark.parametrize(
    ("marks", "expected"),
    [
        ({"annotations": {"scheduling.volcano.sh/queue-name": "large"}}, []),
        ({"labels": {"volcano.sh/queue-name": "large"}}, ["queue-quota"]),
    ],
)
def test_a_plain_pod_chooses_its_queue_only_by_the_annotation(marks, expected):
    own = pod("train", 2)
    own["metadata"] |= marks
    assert codes(explain([node("a"), queue("default", capability={GPU: 1}), queue("large"), own])) == expected
