import math

import pytest
import yaml

import gpuscope as gs
from tests.support import volcano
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
from tests.support.paths import CAPTURES


@pytest.fixture(scope="module")
def full():
    return gs.from_objects(
        [node("a"), node("b", unschedulable=True), pod("hog", 6, on="a"), pod("train", 4)], complete=True
    )


@pytest.mark.parametrize(
    "change",
    [
        {"requests": {"train": {GPU: 2}}},
        {"remove": "ml/hog"},
        {"uncordon": "b"},
        {"add_nodes": {"a": 1}},
        {"patch": {"Node/b": {"spec": {"unschedulable": None}}}},
        {"patch": {"b": [{"op": "remove", "path": "/spec/unschedulable"}]}},
        {"patch": {"b": {"op": "remove", "path": "/spec/unschedulable"}}},
        {"apply": node("c")},
        {"apply": yaml.safe_dump(node("c"))},
    ],
)
def test_each_kind_of_change_can_make_a_job_runnable(full, change):
    after = full.what_if(**change)
    assert after.explain("train").verdict == "clear"
    assert (after.changes.runnable, after.changes.blocked) == (["ml/train"], [])
    assert full.explain("train").verdict == "blocked"


def test_a_change_that_is_not_enough_leaves_the_job_blocked(full):
    after = full.what_if(requests={"train": {GPU: 3}})
    assert after.changes.runnable == []
    assert after.explain("train")[0].numbers["requested"] == 3


def test_a_drain_names_the_jobs_that_stop_being_runnable(full):
    changes = full.what_if(drain="a").changes
    assert changes.blocked == ["ml/hog"]
    assert changes.capacity.query("resource == @GPU")[["node", "before", "after"]].values.tolist() == [
        ["a", 6, 0]
    ]


def test_a_running_pod_can_be_tried_with_a_larger_request(full):
    assert full.what_if(requests={"hog": {GPU: 9}}).explain("hog")[0].code == "request-too-large"


def test_replicas_follow_the_change():
    scope = gs.from_objects([node("a"), deployment("serve", 2, gpus=4)], complete=True)
    assert scope.what_if(replicas={"serve": 3}).changes.blocked == ["ml/serve"]


def test_a_queues_limit_can_be_changed_and_the_old_log_stops_counting():
    after = gs.sample("queue-without-pods").what_if(quota={"a800": {"pods": 1}})
    assert after.changes.runnable == ["r1/job-1"]
    assert not after.events["current"].any()


def test_a_namespace_quota_can_be_changed():
    scope = gs.sample("namespace-quota")
    for limit, refused in ((15, True), (16, False)):
        findings = scope.what_if(quota={"gpu-quota": {GPU: limit}}).explain()
        assert ("namespace-quota" in [found.code for found in findings]) is refused


def test_a_ray_request_can_be_changed():
    scope = gs.sample("fractional-hang")
    assert scope.what_if(requests={"A": {"GPU": 0.4}}).explain().verdict == "clear"


def test_forgetting_an_event_does_not_make_a_job_runnable():
    scope = gs.parse("pod/train  0/3 nodes are available: 3 Insufficient nvidia.com/gpu.")
    after = scope.what_if()
    assert (after.explain().verdict, after.changes.runnable) == ("undetermined", [])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"remove": "hgo"}, "no object named hgo. Did you mean hog"),
        ({"requests": {"train": {"memory": "16GB"}}}, "memory of train: '16GB' is not a Kubernetes quantity"),
        ({"requests": {"train": {"gpu": 0}}}, "resource named gpu. Did you mean nvidia.com/gpu"),
        ({"requests": {"train": {"nvida.com/gpu": 1}}}, "Did you mean nvidia.com/gpu"),
        ({"requests": {"train": {"mem": "1Gi"}}}, "Did you mean memory"),
        ({"requests": {"train": {GPU: 0.5}}}, "only whole numbers of nvidia.com/gpu"),
        ({"requests": {"train": {"pods": 2}}}, "cannot ask for pods"),
        ({"requests": "train"}, "requests takes a dict by name"),
        ({"remove": [3]}, "remove takes a name"),
        ({"patch": {"train": "spec: {}"}}, "as a dict to merge"),
        ({"patch": {"train": {"nodeSelector": {"a": "b"}}}}, "has no field nodeSelector"),
        ({"patch": {"train": {"spec": {"nodeName": "a"}}}}, "cannot bind"),
        ({"patch": {"train": {"spec": {"containers": [{"name": "mian"}]}}}}, "Did you mean main"),
        ({"replicas": {"train": 2}}, "no replica count"),
        ({"quota": {"nobody": {GPU: 1}}}, "no queue or quota nobody"),
        ({"patch": {"a": [{"op": "remove", "path": "/spec/absent"}]}}, "does not apply to Node a"),
    ],
)
def test_a_change_that_cannot_be_made_says_why(full, change, message):
    with pytest.raises(gs.InputError, match=message):
        full.what_if(**change)


def test_a_scope_never_changes(full):
    table = full.capacity
    table["free"] = 0.0
    assert full.capacity["free"].max() > 0
    with pytest.raises(AttributeError):
        full.nodes = table


def test_two_dumps_can_be_compared(full):
    later = gs.from_objects(
        [node("a"), node("b"), pod("hog", 6, on="a"), pod("train", 4, on="b")], complete=True
    )
    comparison = full.compare(later)
    assert comparison.jobs[["name", "before", "after"]].values.tolist() == [["train", "blocked", "running"]]
    assert dict(comparison.objects[["name", "fields"]].values.tolist()) == {
        "b": "spec.unschedulable",
        "train": "spec.nodeName, status.phase",
    }


def exhausted_ray():
    return gs.load(path for path in (CAPTURES / "ray/exhausted").iterdir() if path.name != "expected.json")


def test_ray_nodes_can_be_added():
    scope = exhausted_ray()
    after = scope.what_if(add_nodes={scope.nodes.query("gpus > 0")["node"].iloc[0]: 2})
    assert (len(after.nodes), after.explain().verdict) == (len(scope.nodes) + 2, "clear")


def test_a_patch_cannot_bring_private_values_in(full):
    variables = {
        "op": "add",
        "path": "/spec/containers/0/env",
        "value": [{"name": "KEY", "value": "hunter2"}],
    }
    after = full.what_if(patch={"train": [variables]})
    assert "hunter2" not in str([obj.body for obj in after._case.objects])


@pytest.mark.parametrize(
    "limited",
    [
        [quota(1), job("j", gpus=2)],
        [*kueue_queue(1), in_kueue(job("j", gpus=2))],
        [volcano.queue("q", capability={GPU: 1}), volcano.job("j", "q", volcano.task("w", 1, 2))],
    ],
)
def test_a_quota_can_be_lifted_altogether(limited):
    scope = gs.from_objects([node("a"), *limited], complete=True)
    after = scope.what_if(quota={scope.explain()[0].focus.queue: {GPU: math.inf}})
    assert after.changes.runnable == ["ml/j"]


def test_a_new_template_is_tried_on_the_pods_that_run():
    running = applied(job("j", gpus=8), active=1)
    scope = gs.from_objects([node("a"), running, owned_by(running, pod("j-x", 8, on="a"))], complete=True)
    assert scope.what_if(apply=job("j", gpus=9)).explain("j")[0].code == "request-too-large"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"quota": {"main": {"gpu": 1}}}, "Did you mean nvidia.com/gpu"),
        ({"guarantee": {"main": {"GPU": 1}}}, "Did you mean nvidia.com/gpu"),
        ({"quota": {"main": {"memory": "1Gi"}}}, "main has no limit of memory"),
        ({"quota": {"team": {GPU: 1}}}, "It has main, ml/gpus and other/gpus"),
        ({"quota": {"gpus": {GPU: 1}}}, "could mean ml/gpus or other/gpus"),
        ({"weight": {"ml/gpus": 2}}, "gpus has no weight"),
    ],
)
def test_a_quota_that_cannot_be_set_says_why(change, message):
    with pytest.raises(gs.InputError, match=message):
        gs.from_objects([node("a"), *kueue_queue(1), quota(1), quota(1, "other")], complete=True).what_if(
            **change
        )


def test_a_resource_that_no_node_shows_may_still_be_real():
    alone = gs.from_objects([job("j", gpus=0)], complete=False)
    assert "amd.com/gpu" in set(alone.what_if(requests={"j": {"amd.com/gpu": 1}}).requests["resource"])
    limited = gs.from_objects([node("a"), quota(8), job("j")], complete=True)
    assert limited.what_if(quota={"gpus": {"count/pods": 0}}).changes.blocked == ["ml/j"]


def test_one_freed_gpu_starts_one_job_the_most_urgent():
    waiting = [pod("p0"), pod("p1", priority=5), pod("p2")]
    changes = (
        gs.from_objects([node("a", gpus=1), pod("hog", on="a"), *waiting], complete=True)
        .what_if(remove="hog")
        .changes
    )
    assert changes.runnable == ["ml/p0", "ml/p1", "ml/p2"]
    assert (changes.together, changes.crowded_out) == (["ml/p1"], ["ml/p0", "ml/p2"])
    assert "starting ml/p1 leaves no room for ml/p0 or ml/p2" in changes.summary


@pytest.mark.parametrize(
    ("name", "limited"),
    [
        ("gpus", [quota(1), *(job(name, gpus=2) for name in "xyz")]),
        ("main", [*kueue_queue(1), *(in_kueue(job(name, gpus=2)) for name in "xyz")]),
        (
            "q",
            [
                volcano.queue("q", capability={GPU: 1}),
                *(volcano.job(name, "q", volcano.task("w", 1, 2)) for name in "xyz"),
            ],
        ),
    ],
)
def test_jobs_share_a_raised_quota(name, limited):
    changes = gs.from_objects([node("a"), *limited], complete=True).what_if(quota={name: {GPU: 5}}).changes
    assert (changes.together, changes.crowded_out) == (["ml/x", "ml/y"], ["ml/z"])


def test_drained_pods_compete_for_the_room_that_is_left():
    scope = gs.from_objects(
        [node("a"), node("b", gpus=4), pod("x", 4, on="a"), pod("y", 4, on="a")], complete=True
    )
    changes = scope.what_if(drain="a").changes
    assert (changes.together, changes.crowded_out) == (["ml/x"], ["ml/y"])


def test_a_new_job_that_can_run_is_named(full):
    assert "New, and can run: ml/small." in full.what_if(apply=job("small")).changes.summary


def test_a_patch_to_a_running_pod_is_judged_as_a_new_pod(full):
    def sized(gpus):
        resources = {"requests": {GPU: gpus}, "limits": {GPU: gpus}}
        return full.what_if(
            patch={"hog": {"spec": {"containers": [{"name": "main", "resources": resources}]}}}
        )

    assert sized(9).changes.blocked == ["ml/hog"]
    kept = sized(2).requests.query("pod == 'hog'")
    assert dict(zip(kept["resource"], kept["request"], strict=True)).items() >= {GPU: 2, "cpu": 1}.items()
    labelled = full.what_if(patch={"hog": {"metadata": {"labels": {"team": "x"}}}})
    assert labelled.pods.query("pod == 'hog'")["node"].tolist() == ["a"]


def test_a_misspelt_field_in_a_patch_gets_a_note(full):
    after = full.what_if(patch={"train": {"spec": {"nodeSelecter": {"a": "b"}}}})
    assert after.notes == ["The patch to Pod ml/train sets no field that the model reads."]


@pytest.mark.parametrize(("effect", "blocked"), [("NoExecute", ["ml/hog"]), ("NoSchedule", [])])
def test_a_new_taint_evicts_only_with_no_execute(full, effect, blocked):
    after = full.what_if(patch={"a": {"spec": {"taints": [{"key": "repair", "effect": effect}]}}})
    assert after.changes.blocked == blocked


@pytest.mark.parametrize(
    "change",
    [
        {"replicas": {"serve": 1}},
        {"patch": {"serve": {"spec": {"replicas": 1}}}},
        {"apply": deployment("serve", 1, gpus=4)},
    ],
)
def test_fewer_replicas_free_their_gpus_however_they_are_asked_for(change):
    serve = applied(deployment("serve", 2, gpus=4), replicas=2)
    pods = [owned_by(serve, pod(f"serve-{n}", 4, on="a")) for n in range(2)]
    scope = gs.from_objects([node("a"), serve, *pods, pod("train", 4)], complete=True)
    assert scope.what_if(**change).changes.runnable == ["ml/train"]


def test_a_removed_node_takes_its_daemons_along():
    daemons = applied(deployment("agent", None, 0) | {"kind": "DaemonSet"}, desiredNumberScheduled=2)
    pods = [owned_by(daemons, pod(f"agent-{name}", 0, on=name)) for name in "ab"]
    scope = gs.from_objects([node("a"), node("b"), daemons, *pods], complete=True)
    assert scope.what_if(drain="a").pods["node"].tolist() == ["a", "b"]
    after = scope.what_if(remove="a")
    assert (after.pods["pod"].tolist(), after.explain().verdict) == (["agent-b"], "clear")


def test_the_actors_of_a_removed_ray_node_wait_for_another():
    scope = exhausted_ray()
    after = scope.what_if(remove="b11ecc4a")
    assert (len(after.nodes), scope.explain()[0].affected, after.explain()[0].affected) == (1, 2, 4)
    with pytest.raises(gs.InputError, match="is Ray's head"):
        scope.what_if(drain="8f32172d")
    with pytest.raises(gs.InputError, match="no cordon"):
        scope.what_if(cordon="b11ecc4a")
    with pytest.raises(gs.InputError, match="Did you mean GPU"):
        scope.what_if(requests={"Trainer": {"GPUs": 1}})


def test_what_ifs_can_be_chained_and_saved(full, tmp_path):
    after = full.what_if(uncordon="b").what_if(apply=job("big", gpus=8))
    assert (after.changes.runnable, full.compare(after).runnable) == ([], ["ml/train"])
    opened = gs.load(after.save(tmp_path / "tried.gpuscope"))
    assert opened.changes.summary == full.compare(after).summary
    assert len(opened.changes.crowded_out) == 1


@pytest.mark.parametrize(("owner", "runnable"), [("DaemonSet", []), ("ReplicaSet", ["ml/train"])])
def test_a_new_node_gets_the_daemon_sets_of_its_model(owner, runnable):
    maker = {"apiVersion": "apps/v1", "kind": owner, "metadata": {"name": "agent"}}
    agent = owned_by(maker, pod("agent-x", 0, on="a", namespace="kube-system", cpu=4))
    scope = gs.from_objects([node("a"), agent, pod("train", 8, cpu=62)], complete=True)
    assert scope.what_if(add_nodes={"a": 1}).changes.runnable == runnable
    assert scope.what_if(add_nodes={"a": 1}).what_if(add_nodes={"a-new-1": 1}).explain().verdict == (
        "clear" if runnable else "blocked"
    )
