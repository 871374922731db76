import pytest
import yaml

import gpuscope as gs
from tests.support.build import GPU, applied, deployment, job, node, owned_by, pod, quota

STOP_FIRST = {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}


def llm(replicas, gpus, strategy=None, **container):
    made = deployment("llm", replicas, gpus)
    made["spec"]["template"]["spec"]["containers"][0] |= container
    made["spec"] |= {"strategy": strategy} if strategy else {}
    return made


def serving(gpus, on, **container):
    """A replica on each node that a letter of `on` names."""
    old = applied(llm(len(on), gpus, **container), replicas=len(on))
    return [old, *(owned_by(old, pod(f"llm-{n}", gpus, on=name)) for n, name in enumerate(on))]


def scope(*objects):
    return gs.from_objects(objects, complete=True)


def outcomes(manifests, *cluster):
    return gs.check(manifests, scope(*cluster)).workloads["outcome"].tolist()


@pytest.mark.parametrize(
    ("change", "outcome"),
    [
        ({"image": "example.com/y"}, "waits"),
        ({"args": ["--fast", "--long"]}, "waits"),
        ({"env": [{"name": "B", "value": "1"}]}, "waits"),
        ({"args": ["--slow"]}, "unknown"),
        ({"env": [{"name": "A", "value": "2"}]}, "unknown"),
        ({"resources": {"limits": {"cpu": "1000m", GPU: 8}}}, "unknown"),
    ],
)
def test_any_change_to_the_template_needs_a_spare_place(change, outcome):
    had = {"args": ["--fast"], "env": [{"name": "A", "value": "1"}]}
    cluster, new = [node("a"), *serving(8, "a", **had)], llm(1, 8, **had | change)
    assert outcomes(new, *cluster) == [outcome]
    assert outcomes(new, *cluster, node("b")) == ["runs now"]


@pytest.mark.parametrize(
    ("strategy", "outcome"),
    [
        (None, "waits"),
        (STOP_FIRST, "runs now"),
        ({"type": "Recreate"}, "runs now"),
        ({"rollingUpdate": {"maxSurge": 2, "maxUnavailable": "49%"}}, "waits"),
        ({"rollingUpdate": {"maxSurge": 0, "maxUnavailable": "1%"}}, "runs now"),
    ],
)
def test_the_last_new_pod_needs_the_room_of_the_last_old_one(strategy, outcome):
    assert outcomes(llm(2, 4, strategy), node("a"), *serving(2, "aa")) == [outcome]


def test_a_stall_that_depends_on_which_old_pod_stops_is_unknown():
    cluster = [node("a", gpus=4), node("b", gpus=2), node("c", gpus=4), *serving(2, "ab")]
    assert outcomes(llm(2, 4), *cluster) == ["unknown"]


def test_a_new_image_on_a_full_cluster_needs_the_old_nodes_to_be_open():
    new, old = llm(4, 8, image="new"), serving(8, "abcd")
    assert outcomes(new, *map(node, "abcd"), *old) == ["runs now"]
    assert outcomes(
        llm(2, 8, image="new"), node("a", unschedulable=True), *map(node, "bc"), *serving(8, "ab")
    ) == ["unknown"]


@pytest.mark.parametrize(("limit", "outcome"), [(9, "waits"), (10, "runs now")])
def test_a_quota_has_to_hold_every_stage(limit, outcome):
    assert outcomes(llm(2, 4), node("a", gpus=16), applied(quota(limit)), *serving(2, "aa")) == [outcome]


def test_more_replicas_go_to_the_old_template_first():
    cluster = [node("a", gpus=10), *serving(4, "a")]
    assert outcomes(llm(2, 3), *cluster) == ["unknown"]
    assert outcomes(llm(2, 3), *cluster, node("b")) == ["runs now"]


def test_a_new_workload_ahead_takes_the_spare_place():
    manifests = yaml.safe_dump_all([job("j", gpus=8), llm(1, 8, image="new")])
    assert outcomes(manifests, node("a"), node("b"), *serving(8, "a")) == ["runs now", "waits"]


def stalled():
    """Two old pods with 2 GPUs each, and a new one that waits for 8."""
    top = applied(llm(2, 8), replicas=3, updatedReplicas=1)
    old, new = (
        owned_by(top, applied(deployment(name, pods, gpus) | {"kind": "ReplicaSet"}, replicas=pods))
        for name, pods, gpus in (("llm-old", 2, 2), ("llm-new", 1, 8))
    )
    for revision in (old, new):
        revision["spec"]["template"]["metadata"] = top["spec"]["template"]["metadata"]
    running = [owned_by(old, pod(f"llm-old-{n}", 2, on="a")) for n in range(2)]
    return scope(node("a"), top, old, new, *running, owned_by(new, pod("llm-new-0", 8)))


@pytest.mark.parametrize(
    "answer", [stalled().explain, lambda: gs.check(llm(2, 8), scope(node("a"), *serving(2, "aa")))]
)
def test_a_fix_is_verified_only_if_the_update_ends(answer):
    verified = [fix for fix in answer()[0].fixes if fix.verified]
    assert [len(fix.steps) for fix in verified if fix.kind == "add-nodes"] == [2]
    [smaller] = [fix for fix in verified if "Ask for 4 GPUs" in fix.summary]
    assert "stop an old pod first" in smaller.summary


def test_a_what_if_follows_an_update_that_is_under_way():
    assert stalled().what_if(add_nodes={"a": 1}).changes.runnable == []
    assert stalled().what_if(add_nodes={"a": 2}).changes.runnable == ["ml/llm"]


@pytest.mark.parametrize(
    "change",
    [
        {"requests": {"llm": {"memory": "2Gi"}}},
        {"apply": llm(1, 8, image="new")},
        {"patch": {"llm": {"spec": {"template": {"metadata": {"labels": {"v": "2"}}}}}}},
    ],
)
def test_a_what_if_keeps_the_old_pod_until_a_new_one_runs(change):
    after = scope(node("a"), *serving(8, "a")).what_if(**change)
    assert after.changes.blocked == ["ml/llm"]
    assert after.explain()[0].fixes[0].verified
    assert after.what_if(add_nodes={"a": 1}).changes.runnable == ["ml/llm"]
    assert after.what_if(patch={"llm": {"spec": {"strategy": STOP_FIRST}}}).changes.runnable == ["ml/llm"]


def test_a_what_if_says_that_a_manifest_may_start_an_update():
    after = scope(node("a"), *serving(8, "a", ports=[{"containerPort": 80}])).what_if(apply=llm(1, 8))
    assert after.changes.blocked == []
    assert any("Whether it starts a rollout is not known" in note for note in after.notes)


def test_an_update_does_not_count_on_the_room_of_another():
    def other(image):
        made = deployment("other", 1, 8)
        made["spec"]["template"]["spec"]["containers"][0]["image"] = image
        return made | {"spec": made["spec"] | {"strategy": STOP_FIRST}}

    old = applied(other("old"), replicas=1)
    cluster = [node("a"), node("b"), *serving(8, "a"), old, owned_by(old, pod("other-0", 8, on="b"))]
    manifests = [llm(1, 8, image="new"), other("new")]
    assert outcomes(manifests, *cluster) == ["waits", "runs now"]
    changes = scope(*cluster).what_if(apply=manifests).changes
    assert (len(changes.together), len(changes.crowded_out)) == (1, 1)
