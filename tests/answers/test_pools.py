import pandas as pd
import pytest

import gpuscope as gs
from tests.support import dra_objects as dra
from tests.support.build import GPU, node, pod

PARTS = ["held", "usable", "stranded", "unavailable"]
GKE = "cloud.google.com/gke-"
A100 = {"nvidia.com/gpu.product": "NVIDIA-A100"}


def cluster(*objects):
    return gs.from_objects(objects, complete=True)


def offering(name, labels, allocatable, capacity=None):
    made = node(name, labels=labels)
    others = {key: value for key, value in made["status"]["capacity"].items() if key != GPU}
    made["status"] |= {"allocatable": others | allocatable, "capacity": others | (capacity or allocatable)}
    return made


def parts(scope):
    (row,) = scope.pools.to_dict("records")
    assert row["gpus"] == pytest.approx(sum(row[part] for part in PARTS), abs=0.001)
    return [round(row[part], 2) for part in PARTS]


def test_free_gpus_on_a_cordoned_or_dead_node_are_unavailable():
    dead = node("dead", labels=A100)
    dead["status"]["conditions"][0]["status"] = "Unknown"
    scope = cluster(
        node("a", labels=A100), node("b", labels=A100, unschedulable=True), dead, pod("p", 2, "a")
    )
    assert parts(scope) == [2, 6, 0, 16]
    assert scope.pools[["pool", "nodes"]].values.tolist() == [["8x A100", 3]]
    assert scope.nodes["schedulable"].tolist() == [True, False, False]
    assert scope.stranded[["node", "cause", "gpus"]].values.tolist() == [
        ["b", "cordoned", 8],
        ["dead", "not ready", 8],
    ]


@pytest.mark.parametrize("resource, amount", [("cpu", "64"), ("memory", "250Gi")])
def test_gpus_are_stranded_when_no_request_has_room_beside_them(resource, amount):
    hog = pod("hog", 1, "a")
    hog["spec"]["containers"][0]["resources"]["requests"][resource] = amount
    assert parts(cluster(node("a"), hog)) == [1, 0, 7, 0]


@pytest.mark.parametrize(
    ("tolerated", "on", "gpus", "usable"),
    [
        (None, None, 1, 0),
        ("other", None, 1, 0),
        ("team", None, 1, 8),
        ("team", "a", 1, 8),
        ("team", "b", 0, 0),
    ],
)
def test_gpus_are_stranded_behind_a_taint_that_no_request_tolerates(tolerated, on, gpus, usable):
    tainted, asking = node("b"), pod("asking", gpus, on)
    tainted["spec"]["taints"] = [{"key": "team", "effect": "NoSchedule"}]
    asking["spec"]["tolerations"] = [{"key": tolerated, "operator": "Exists"}] if tolerated else []
    full = pod("full", 8 - gpus * (on == "a"), "a")
    assert parts(cluster(node("a"), tainted, full, asking)) == [8, usable, 8 - usable, 0]


def test_gpus_are_usable_if_any_request_fits():
    assert parts(cluster(node("a"), pod("large", 6, "a"))) == [6, 0, 2, 0]
    assert parts(cluster(node("a"), pod("large", 6, "a"), pod("small", 1))) == [6, 2, 0, 0]


def test_a_request_beyond_the_nodes_size_is_not_called_no_cpu_left():
    assert cluster(node("a", cpu=8), pod("p", 1, cpu=16)).stranded["cause"].tolist() == ["node too small"]


def test_a_node_that_lost_a_gpu_stays_in_its_pool():
    assert parts(cluster(node("a", labels=A100), offering("b", A100, {GPU: "7"}, {GPU: "8"}))) == [
        0,
        15,
        0,
        1,
    ]


def test_gpus_that_only_labels_show_are_unavailable():
    assert parts(cluster(offering("a", {"nvidia.com/gpu.count": "4"}, {}))) == [0, 0, 0, 4]


@pytest.mark.parametrize(
    "labels, offered, held",
    [
        ({"nvidia.com/gpu.count": "2", "nvidia.com/gpu.replicas": "4"}, {GPU: "8"}, 0.25),
        ({"nvidia.com/gpu.count": "14", "nvidia.com/gpu.product": "A100-MIG-1g.5gb"}, {GPU: "14"}, 0.14),
        ({"nvidia.com/gpu.count": "2"}, {GPU: "1", "nvidia.com/mig-3g.20gb": "2"}, 1),
    ],
    ids=["time-sliced", "single MIG", "mixed MIG"],
)
def test_slices_count_as_the_cards_that_they_are_cut_from(labels, offered, held):
    scope = cluster(offering("a", labels, offered), pod("p", 1, "a"))
    assert scope.pools["gpus"].tolist() == [2]
    assert parts(scope)[0] == held


def test_nodes_without_a_list_of_pods_are_not_idle():
    pools = gs.from_objects([node("a")], complete=["Node"]).pools
    assert pools["gpus"].tolist() == [8]
    assert pools[["held", "idle", "usable", "stranded"]].isna().all(axis=None)


def test_slivers_of_rays_gpus_are_stranded():
    assert parts(gs.sample("fractional-hang")) == [4.8, 8, 3.2, 0]


def test_nodes_and_pods_have_what_an_analyst_needs_in_a_snapshot_too(tmp_path):
    zone = {"topology.kubernetes.io/zone": "east"}
    tainted = node("a", labels=zone, taints=[{"key": "team", "value": "ml", "effect": "PreferNoSchedule"}])
    crashing, waiting = pod("crashing", on="a", priority=7), pod("waiting")
    crashing["metadata"] |= {"labels": {"app": "x"}, "creationTimestamp": "2025-01-01T10:00:00Z"}
    crashing["status"]["startTime"] = "2025-01-01T10:05:00Z"
    crashing["status"]["containerStatuses"] = [{"state": {"waiting": {"reason": "CrashLoopBackOff"}}}]
    waiting["status"]["conditions"] = [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]
    original = cluster(tainted, crashing, waiting)
    for scope in (original, gs.load(original.save(tmp_path / "saved.gpuscope"))):
        row = scope.nodes.iloc[0]
        assert (row["pool"], row["zone"], row["taints"]) == ("8x GPU", "east", ["team=ml:PreferNoSchedule"])
        assert row["labels"] == tainted["metadata"]["labels"]
        pods = scope.pods
        assert pods["reason"].tolist() == ["CrashLoopBackOff", "Unschedulable"]
        assert (pods["priority"].tolist(), pods["labels"].tolist()) == ([7, 0], [{"app": "x"}, {}])
        assert pods["started"][0] - pods["created"][0] == pd.Timedelta(minutes=5)


def test_a_bare_kueue_workload_is_in_workloads():
    workload = {
        "apiVersion": "kueue.x-k8s.io/v1beta1",
        "kind": "Workload",
        "metadata": {"name": "w", "namespace": "ml", "uid": "1"},
        "spec": {"queueName": "q", "podSets": [{"name": "main", "count": 3, "template": {"spec": {}}}]},
    }
    rows = cluster(workload).workloads[["kind", "workload", "queue", "wanted"]]
    assert rows.values.tolist() == [["Workload", "w", "q", 3]]


def test_a_card_that_only_the_label_counts_is_unavailable():
    scope = cluster(offering("a", A100 | {"nvidia.com/gpu.count": "8"}, {GPU: "7"}))
    assert parts(scope) == [0, 7, 0, 1]


def test_nodes_that_name_no_model_are_pooled_by_vendor():
    scope = cluster(node("a"), node("b"), offering("c", {}, {"amd.com/gpu": "8"}))
    assert scope.pools[["pool", "nodes"]].values.tolist() == [["8x nvidia.com GPU", 2], ["8x amd.com GPU", 1]]


def test_nodes_that_name_no_model_are_pooled_by_instance_type():
    types = ("g4dn.12xlarge", "g5.12xlarge")
    scope = cluster(*(node(name, 4, labels={"node.kubernetes.io/instance-type": name}) for name in types))
    assert scope.pools["pool"].tolist() == [f"4x {name} GPU" for name in types]


@pytest.mark.parametrize(
    ("profile", "slices"), [("3g.20gb", 16), ("2g.10gb", 24), ("1g.10gb", 32), ("4g.20gb", 8)]
)
def test_slices_that_do_not_fill_a_card_still_take_all_of_it(profile, slices):
    labels = {f"{GPU}.product": f"NVIDIA-A100-SXM4-40GB-MIG-{profile}", "nvidia.com/mig.strategy": "single"}
    assert parts(cluster(offering("a", labels, {GPU: str(slices)}))) == [0, 8, 0, 0]


@pytest.mark.parametrize(("offered", "held", "expected"), [(0, 6, [6, 0, 0, 2]), (7, 8, [8, 0, 0, 0])])
def test_a_pod_keeps_the_gpus_that_the_plugin_no_longer_offers(offered, held, expected):
    broken = offering("a", A100, {GPU: str(offered)}, {GPU: "8"})
    assert parts(cluster(broken, pod("p", held, "a"))) == expected


def test_who_holds_unoffered_gpus_is_unknown_without_the_pods():
    scope = gs.from_objects([offering("a", A100, {GPU: "0"}, {GPU: "8"})], complete=False)
    assert scope.pools[["held", "unavailable"]].isna().all(axis=None)


@pytest.mark.parametrize(
    ("labels", "slices"),
    [
        ({f"{GPU}.product": "NVIDIA-H200-MIG-1g.35gb"}, 32),
        ({f"{GPU}.product": "NVIDIA-H200-MIG-1g.18gb"}, 56),
        ({f"{GPU}.product": "NVIDIA-H100-NVL-MIG-1g.24gb"}, 32),
        ({f"{GPU}.product": "NVIDIA-RTX-PRO-6000-Blackwell-Server-Edition-MIG-1g.24gb"}, 32),
        ({f"{GPU}.product": "NVIDIA-X1-MIG-1g.70gb", "karpenter.k8s.aws/instance-gpu-count": "8"}, 32),
        ({f"{GKE}accelerator": "nvidia-h100-80gb", f"{GKE}gpu-partition-size": "1g.20gb"}, 32),
    ],
)
def test_slices_count_as_eight_cards_whatever_the_model_is_called(labels, slices):
    assert parts(cluster(offering("a", labels, {GPU: str(slices)}))) == [0, 8, 0, 0]


def test_the_slices_of_a_lost_card_are_unavailable():
    labels = {f"{GPU}.count": "8", "nvidia.com/mig-1g.5gb.count": "56"}
    assert parts(cluster(offering("a", labels, {"nvidia.com/mig-1g.5gb": "49"})))[3] == 1


@pytest.mark.parametrize(
    ("second_is_healthy", "slots", "counted", "expected"),
    [
        (True, 20, 2, [0, 2, 0, 0]),
        (False, 10, 2, [0, 1, 0, 1]),
        (True, 0, 2, [0, 0, 0, 2]),
        (True, 20, 3, [0, 2, 0, 1]),
    ],
)
def test_hamis_slots_are_not_cards(second_is_healthy, slots, counted, expected):
    made = offering("a", {f"{GPU}.count": str(counted)}, {GPU: str(slots)}, {GPU: "20"})
    cards = f"a,10,16000,100,T4,0,true:b,10,16000,100,T4,0,{str(second_is_healthy).lower()}:"
    made["metadata"]["annotations"] = {"hami.io/node-nvidia-register": cards}
    assert parts(cluster(made)) == expected


def test_a_tainted_or_unpublished_dra_card_is_unavailable():
    faulty = dra.device("gpu-6", taints=[{"key": "xid", "effect": "NoSchedule"}])
    published = dra.resource_slice("a", [*dra.cards(6), faulty])
    assert parts(cluster(offering("a", {f"{GPU}.count": "8"}, {}), published)) == [0, 6, 0, 2]


def test_dra_slices_that_name_one_card_add_up_to_it():
    slices = [dra.device(f"mig-{n}", kind="mig") for n in range(7)]
    for each in slices:
        each["attributes"] |= {"parentUUID": {"string": "GPU-1"}, "profile": {"string": "1g.5gb"}}
    scope = cluster(offering("a", {}, {}), dra.resource_slice("a", [*slices, dra.device("gpu-1")]))
    assert scope.pools["gpus"].tolist() == [2]
