"""What-ifs and checks on dumps that leave out workloads, or the pods of other namespaces."""

import pytest
import yaml

import gpuscope as gs
from tests.support.build import GPU
from tests.support.paths import CAPTURES


def cut(capture, keep):
    items = yaml.safe_load((CAPTURES / "kubernetes" / capture / "cluster.yaml").read_text())["items"]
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
