"""Answers on dumps that leave out some kinds, or the pods of other namespaces."""

import pytest
import yaml

import gpuscope as gs
from tests.support.build import GPU
from tests.support.paths import CAPTURES


def cut(capture, keep, system="kubernetes"):
    items = yaml.safe_load((CAPTURES / system / capture / "cluster.yaml").read_text())["items"]
    kept = {"apiVersion": "v1", "kind": "List", "items": list(filter(keep, items))}
    return items, yaml.dump(kept)


def without_workloads(capture):
    items, text = cut(capture, lambda item: item["kind"] not in ("Deployment", "ReplicaSet"))
    return next(item for item in items if item["kind"] == "Deployment"), gs.parse(text)


@pytest.mark.parametrize(("gpus", "outcome"), [(16, "can never run"), (1, "unknown")])
def test_a_new_template_is_judged_though_only_the_old_pods_are_listed(gpus, outcome):
    deployment, scope = without_workloads("healthy")
    for amounts in deployment["spec"]["template"]["spec"]["containers"][0]["resources"].values():
        amounts[GPU] = str(gpus)
    checked = gs.check(deployment, scope)
    assert checked.workloads["outcome"].tolist() == [outcome]
    assert bool(scope.what_if(apply=deployment).changes.blocked) == (gpus == 16)


def test_an_unchanged_template_leaves_the_pods_where_they_are():
    deployment, scope = without_workloads("healthy")
    assert scope.what_if(apply=deployment).changes.capacity.empty


def test_a_higher_quota_is_not_said_to_free_a_workload_of_unknown_size():
    _, scope = without_workloads("quota-exceeded")
    after = scope.what_if(quota={"gpu-quota": {GPU: 12}})
    assert (after.changes.runnable, after.explain("detector").verdict) == ([], "undetermined")


def test_a_drain_on_one_namespace_says_so_and_frees_no_job_that_the_model_misjudges():
    _, text = cut("node-fragmentation", lambda item: item["metadata"].get("namespace") in (None, "training"))
    after = gs.parse(text).what_if(drain="gpu-a100-0")
    assert after.changes.runnable == []
    assert any("namespace training only" in note for note in after.notes)


def lacking(system, capture, kind):
    return gs.parse(cut(capture, lambda item: item["kind"] != kind, system)[1])


def test_a_workload_without_its_job_still_needs_nodes():
    scope = lacking("kueue", "reclaimed-by-cohort", "Job")
    assert scope.what_if(quota={"vision": {GPU: 12}}).changes.runnable == []


def test_a_removed_job_is_not_said_to_keep_its_quota():
    after = lacking("kueue", "borrowing-limit", "Workload").what_if(remove="vision/resnet")
    assert after.explain("vit-large").verdict == "undetermined"


def test_no_gpu_is_called_out_of_reach_while_the_flavors_are_missing():
    assert not list(lacking("kueue", "healthy", "ResourceFlavor").audit())


@pytest.mark.parametrize(
    ("system", "capture", "kind", "job"),
    [
        ("volcano", "queue-closed", "Queue", "mnist"),
        ("kueue", "strict-fifo-head-of-line", "ClusterQueue", "eval"),
        ("kubernetes", "quota-exceeded", "ResourceQuota", "detector"),
    ],
)
def test_nothing_is_counted_past_a_refusal_that_the_model_cannot_see(system, capture, kind, job):
    with pytest.raises(gs.InputError, match="cannot tell what fits"):
        lacking(system, capture, kind).how_many_fit(job)


@pytest.mark.parametrize("kind", ["Pod", "Node"])
def test_a_kind_that_kubectl_was_refused_is_not_taken_to_be_empty(kind):
    _, text = cut("node-fragmentation", lambda item: item["kind"] != kind)
    scope = gs.parse(f"# kubectl get nodes,pods,events -A -o yaml\n{text}")
    assert (scope.coverage[kind], scope.explain().verdict) == ("absent", "blocked")
