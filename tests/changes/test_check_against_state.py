"""What a check can tell only from other objects of the cluster."""

import pytest
import yaml

import gpuscope as gs
from tests.support.build import (
    GPU,
    applied,
    deployment,
    in_kueue,
    job,
    kueue_queue,
    node,
    owned_by,
    pod,
    quota,
)


def outcomes(manifests, *cluster):
    return gs.check(manifests, gs.from_objects(cluster, complete=True)).workloads["outcome"].tolist()


def from_dump(kinds, *objects):
    listing = yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": list(objects)})
    return gs.parse(f"$ kubectl get nodes,pods,resourcequotas,limitranges{kinds} -A -o yaml\n{listing}")


def claim(size):
    spec = {
        "storageClassName": "fast",
        "accessModes": ["ReadWriteMany"],
        "resources": {"requests": {"storage": size}},
    }
    metadata = {"name": "data", "namespace": "ml"}
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec}


def mounting(name):
    return job(name, volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}])


def storage(key, hard, used):
    fast = {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "fast"}}
    fast |= {"provisioner": "example.com/disk", "volumeBindingMode": "WaitForFirstConsumer"}
    return [node("a"), fast, applied(quota(0) | {"spec": {"hard": {key: hard}}}, used={key: used})]


@pytest.mark.parametrize(
    ("key", "hard", "used", "outcome"),
    [
        ("requests.storage", "50Gi", "0", "can never run"),
        ("requests.storage", "100Gi", "50Gi", "waits"),
        ("requests.storage", "100Gi", "0", "runs now"),
        ("fast.storageclass.storage.k8s.io/requests.storage", "50Gi", "0", "can never run"),
        ("persistentvolumeclaims", "2", "2", "waits"),
    ],
)
def test_a_submitted_claim_is_charged_once(key, hard, used, outcome):
    manifests = [claim("60Gi"), mounting("one"), mounting("two")]
    assert outcomes(manifests, *storage(key, hard, used)) == [outcome, outcome]


def test_a_claim_that_may_exist_may_be_charged_already():
    cluster = from_dump(",storageclasses", *storage("requests.storage", "100Gi", "60Gi"))
    assert gs.check([claim("60Gi"), mounting("one")], cluster).workloads["outcome"].tolist() == ["unknown"]


def workload(kind, labels, **spec):
    made = deployment("d", 1) | {"kind": kind}
    made["spec"] |= {"selector": {"matchLabels": labels}, **spec}
    made["spec"]["template"]["metadata"]["labels"] = {"app": "d", "v": "2"}
    return made


@pytest.mark.parametrize(
    ("kind", "labels", "spec", "outcome"),
    [
        ("Deployment", {"app": "d"}, {}, "runs now"),
        ("Deployment", {"app": "d", "v": "2"}, {}, "can never run"),
        ("StatefulSet", {"v": "2"}, {}, "can never run"),
        ("StatefulSet", {"app": "d"}, {"podManagementPolicy": "OrderedReady"}, "runs now"),
        ("StatefulSet", {"app": "d"}, {"podManagementPolicy": "Parallel"}, "can never run"),
    ],
)
def test_some_fields_of_a_workload_that_exists_cannot_change(kind, labels, spec, outcome):
    old = applied(workload(kind, {"app": "d"}), replicas=0)
    assert outcomes(workload(kind, labels, **spec), node("a"), old) == [outcome]


TOLERATES = {"tolerations": [{"key": GPU, "operator": "Exists", "effect": "NoSchedule"}]}


@pytest.mark.parametrize(
    ("in_template", "in_pod", "outcome"),
    [
        ({}, TOLERATES, "runs now"),
        (TOLERATES, TOLERATES, "can never run"),
        ({}, {}, "can never run"),
        ({}, TOLERATES | {"runtimeClassName": "nvidia"}, "can never run"),
    ],
)
def test_a_toleration_that_no_template_gave_shows_the_admission_plugin(in_template, in_pod, outcome):
    old = applied(job("old", **in_template), active=1)
    tainted = node("a", taints=[{"key": GPU, "value": "present", "effect": "NoSchedule"}])
    assert outcomes(job("new"), tainted, old, owned_by(old, pod("old-x", on="a", **in_pod))) == [outcome]


@pytest.mark.parametrize(
    ("kinds", "outcome"), [("", "unknown"), (",workloadpriorityclasses", "can never run")]
)
def test_a_priority_class_of_kueue_must_be_seen(kinds, outcome):
    queued = in_kueue(job("j"))
    cluster = from_dump(
        f",clusterqueues,localqueues,resourceflavors,workloads{kinds}", node("a"), *kueue_queue(8)
    )
    assert gs.check(queued, cluster).workloads["outcome"].tolist() == ["runs now"]
    queued["metadata"]["labels"]["kueue.x-k8s.io/priority-class"] = "urgent"
    assert gs.check(queued, cluster).workloads["outcome"].tolist() == [outcome]


def test_dicts_take_their_turns_in_the_order_given():
    checked = gs.check([job("b", gpus=8), job("a", gpus=8)], gs.from_objects([node("n")], complete=True))
    assert checked.workloads[["name", "outcome"]].values.tolist() == [["b", "runs now"], ["a", "waits"]]
