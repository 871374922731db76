"""`scope.waiting`, and what `explain`, `check`, what-if and fixes take from it."""

import json
import random
import time

import pandas as pd
import pytest

import gpuscope as gs
from gpuscope.changes.forecast import ordinal
from tests.support import build, kueue, volcano
from tests.support.backlog import CLASSES, at, backlog, budget, ranked, running
from tests.support.build import GPU, deployment, in_kueue, job, kueue_queue, node, owned_by
from tests.support.control_plane import ControlPlane
from tests.support.paths import CAPTURES


def scope_of(*objects):
    return gs.from_objects([*CLASSES, *objects], complete=True)


def column(scope, name="outcome"):
    return scope.waiting.set_index("job")[name].to_dict()


def remarks(scope, name):
    return {remark.key: remark.fields for remark in scope.explain(name)[0].reason.remarks}


def test_jobs_take_their_turns_by_priority_and_age():
    waiting = [ranked("late", 4, minute=9), ranked("old", 4, minute=1), ranked("first", 4, "mid", minute=5)]
    table = scope_of(
        node("a"), *waiting, ranked("huge", 16, minute=10), ranked("clock", 0, on="a", minute=10)
    ).waiting
    assert table["job"].tolist() == ["first", "old", "late", "huge"]
    assert table["outcome"].tolist() == ["starts", "starts", "waits", "never"]
    assert table["position"].tolist() == [1, 2, 3, 4]
    assert table["nodes"].tolist() == [["a"], ["a"], [], []]
    assert table["waited"].tolist() == [300, 540, 60, 0]
    assert table["code"].tolist()[2:] == ["insufficient-resource", "request-too-large"]


def test_a_deployment_has_waited_as_long_as_its_pod():
    served = running(deployment("web", 1))[0]
    served["metadata"]["creationTimestamp"] = at(0)
    scope = scope_of(node("a", 0), served, owned_by(served, ranked("web-0", 1, minute=30)))
    assert column(scope, "since") == {"web": pd.Timestamp(at(30))}


def test_what_depends_on_the_schedulers_scores_is_unknown():
    waiting = [
        ranked(name, gpus, minute=n) for n, (name, gpus) in enumerate(zip("wxyz", (4, 4, 8, 16), strict=True))
    ]
    found = column(scope_of(node("a"), node("b"), *waiting))
    assert found == {"w": "starts", "x": "starts", "y": "unknown", "z": "never"}


def test_a_long_line_of_like_jobs_is_settled_to_its_end():
    waiting = [ranked(f"job-{n}", 2, minute=n) for n in range(40)]
    assert (
        scope_of(*map(node, "abcde"), *waiting).waiting["outcome"].tolist()
        == ["starts"] * 20 + ["waits"] * 20
    )


def kept_apart(pod, key):
    term = {"labelSelector": {"matchLabels": {"app": "shy"}}, "topologyKey": key}
    pod["metadata"]["labels"] = {"app": "shy"}
    pod["spec"]["affinity"] = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    return pod


def test_a_long_line_of_pods_that_repel_each_other_starts_while_nodes_are_to_spare():
    waiting = [kept_apart(ranked(f"job-{n}", 1, minute=n), "kubernetes.io/hostname") for n in range(41)]
    outcomes = scope_of(*(node(f"n{n}") for n in range(40)), *waiting).waiting["outcome"].tolist()
    assert outcomes[:40] == ["starts"] * 40
    assert outcomes[40] != "starts"


def test_spare_nodes_prove_nothing_if_a_pod_before_it_may_close_their_whole_zone():
    nodes = [node(f"n{n}") for n in range(20)]
    for n, each in enumerate(nodes):
        each["metadata"]["labels"]["zone"] = "ab"[n % 2]
    first, second = (kept_apart(ranked(name, 1, minute=n), "zone") for n, name in enumerate("xy"))
    second["spec"]["nodeSelector"] = {"zone": "a"}
    assert column(scope_of(*nodes, first, second)) == {"x": "starts", "y": "unknown"}


@pytest.mark.parametrize("seed", range(12))
def test_no_choice_of_nodes_goes_against_the_forecast(seed):
    nodes, held, waiting = backlog(seed, held_by=["high"])
    expected, rng = column(scope_of(*nodes, *held, *waiting)), random.Random(seed)

    def needs(pod):
        requests = pod["spec"]["containers"][0]["resources"]["requests"]
        return int(requests[GPU]), int(requests["cpu"])

    for choose in (min, max, *[rng.choice] * 60):
        free = {each["metadata"]["name"]: (int(each["status"]["allocatable"][GPU]), 32) for each in nodes}
        pools = {each["metadata"]["name"]: {"pool": each["metadata"]["labels"]["pool"]} for each in nodes}
        for pod in [*held, *sorted(waiting, key=lambda pod: -pod["spec"].get("priority", 0))]:
            (gpus, cpu), spec = needs(pod), pod["spec"]
            left = [((g - gpus, c - cpu), name) for name, (g, c) in free.items() if g >= gpus and c >= cpu]
            left = [each for each in left if spec.get("nodeSelector") in (None, pools[each[1]])]
            if left := [each for each in left if spec.get("nodeName") in (None, each[1])]:
                room, name = choose(left)
                free[name] = room
            assert expected.get(pod["metadata"]["name"]) not in (("waits", "never") if left else ("starts",))
    assert list(expected.values()).count("unknown") <= 20


def test_two_preemptors_do_not_count_on_the_same_room():
    held = [node("a"), node("b"), ranked("x", 8, "low", "a", 1), ranked("y", 8, "low", "b", 2)]
    scope = scope_of(*held, *(ranked(f"new-{n}", 8, "high", minute=5 + n) for n in range(3)))
    assert list(column(scope).values()) == ["preempts", "preempts", "waits"]
    assert list(column(scope, "victims").values()) == [["ml/y"], ["ml/x"], []]


def test_a_job_that_never_preempts_may_take_the_room_that_a_later_one_frees():
    scope = scope_of(
        node("a"), ranked("x", 8, "low", "a"), ranked("calm", 8, "patient"), ranked("new", 8, "mid")
    )
    assert column(scope) == {"calm": "unknown", "new": "preempts"}
    assert not column(scope, "certain")["new"]


def test_a_job_that_fits_is_not_clear_if_a_preemptor_takes_its_room():
    scope = scope_of(node("a"), ranked("x", 4, "low", "a"), ranked("small", 4), ranked("new", 8, "high"))
    assert column(scope) == {"new": "preempts", "small": "waits"}
    assert scope.explain("small").verdict == "undetermined"


def test_a_suspended_job_is_in_no_line():
    held = job("held", gpus=8)
    held["spec"]["suspend"] = True
    scope = scope_of(node("a"), held, ranked("next", 8))
    assert column(scope) == {"next": "starts", "held": "waits"}
    assert scope.waiting["position"].isna().tolist() == [False, True]


def test_rays_work_and_a_pasted_event_get_rows():
    [work] = gs.load(CAPTURES / "ray" / "infeasible-request").waiting.itertuples()
    assert (work.system, work.outcome, work.code) == ("ray", "never", "request-too-large")
    [told] = gs.parse("0/3 nodes are available: 3 Insufficient nvidia.com/gpu.").waiting.itertuples()
    assert (told.outcome, told.victims, pd.isna(told.position)) == ("waits", [], True)


def test_explain_gives_the_place_in_the_queue():
    jobs = [in_kueue(job(name, gpus=4)) for name in "abcde"]
    scope = scope_of(node("n", 64), *kueue_queue(2), *jobs).what_if(quota={"main": {GPU: 4}})
    assert list(column(scope).values()) == ["starts", *["waits"] * 4]
    place = remarks(scope, "c")["forecast.place"]
    assert (place["place"], place["length"], place["ahead"]) == ("3rd", 5, ["ml/a", "ml/b"])
    assert [ordinal(n) for n in (1, 2, 11, 12, 23, 111)] == ["1st", "2nd", "11th", "12th", "23rd", "111th"]


def timed(name, gpus, on, seconds):
    return ranked(name, gpus, on=on, activeDeadlineSeconds=seconds, terminationGracePeriodSeconds=0)


def test_start_by_is_the_deadline_that_frees_enough():
    scope = scope_of(node("a"), timed("x", 4, "a", 600), timed("y", 4, "a", 3600), ranked("new", 8))
    assert column(scope, "start_by") == {"new": pd.Timestamp(at(60))}
    assert "forecast.start-by" in remarks(scope, "new")


def test_start_by_reads_a_jobs_deadline_and_its_pods_grace(tmp_path):
    limited = job("x", gpus=8)
    limited["spec"]["activeDeadlineSeconds"] = 1170
    holder = running(limited, "a", gpus=8, startTime=at(0))
    scope = scope_of(node("a"), *holder, ranked("new", 8), ranked("next", 8, minute=1))
    for each in (scope, gs.load(scope.save(tmp_path / "saved.gpuscope", redact=True))):
        assert each.waiting["start_by"].tolist() == [pd.Timestamp(at(20)), pd.NaT]


@pytest.mark.parametrize(
    "others",
    [
        [ranked("y", 4, on="a")],  # no deadline
        [timed("y", 4, "a", 3600), ranked("small", 4, minute=1)],  # it slips past, and has no deadline
        [timed("y", 4, "a", 60), ranked("clock", 0, on="a", minute=5)],  # overdue, so stuck
    ],
)
def test_there_is_no_start_by_without_a_bound(others):
    assert pd.isna(
        column(scope_of(node("a"), timed("x", 4, "a", 600), *others, ranked("new", 8)), "start_by")["new"]
    )


def test_a_deployment_is_not_expected_to_finish():
    held = {"forecast.services": deployment("x", 1, 8), "node-outlook.later": job("x", gpus=8)}
    for key, holder in held.items():
        found = remarks(scope_of(node("a"), *running(holder, "a", gpus=8), ranked("new", 8)), "new")
        assert found.keys() & held.keys() == {key}


FULL = [node("a"), *running(job("batch", gpus=8), "a", gpus=8, rank="low")]


def test_check_says_whom_a_workload_preempts():
    jobs = [
        job(name, gpus=8, priorityClassName=rank)
        for name, rank in (("x", "high"), ("y", "high"), ("z", "low"))
    ]
    checked = gs.check(jobs, scope_of(*FULL))
    assert checked.workloads["outcome"].tolist() == ["runs by preempting", "waits", "waits"]
    assert checked.workloads["victims"].tolist() == [["ml/batch-0"], [], []]
    assert gs.check(jobs[:1], scope_of(*FULL)).verdict == "clear"


def test_check_does_not_make_a_workload_wait_for_one_that_it_outranks():
    jobs = [job("x", gpus=8, priorityClassName="low"), job("y", gpus=8, priorityClassName="high")]
    assert gs.check(jobs, scope_of(node("a"))).workloads["outcome"].tolist() == ["runs now", "unknown"]


@pytest.mark.parametrize("priority", ["mid", 11])
@pytest.mark.parametrize("waiting", [ranked("new", 8, "low"), job("new", gpus=8)])
def test_what_if_takes_a_priority(priority, waiting):
    after = scope_of(*FULL, waiting).what_if(priority={"new": priority})
    assert column(after, "victims") == {"new": ["ml/batch-0"]}
    assert (after.changes.runnable, after.explain("new").verdict) == (["ml/new"], "clear")


@pytest.mark.parametrize(
    "priority", [{"new": "none"}, {"new": 1.5}, {"new": 2**31}, {"batch": 5}, {"x": 5}, 5]
)
def test_a_priority_that_cannot_be_given_is_refused(priority):
    with pytest.raises(gs.InputError):
        scope_of(*FULL, ranked("new", 8)).what_if(priority=priority)


def priority_fix(*objects):
    fixes = scope_of(*objects).explain("new")[0].fixes
    return next((fix for fix in fixes if fix.kind == "raise-priority"), None), [fix.kind for fix in fixes]


def test_the_lowest_class_that_works_is_a_fix():
    fix, _ = priority_fix(*FULL, ranked("new", 8))
    assert (fix.verified, fix.affects, len(fix.cost)) == (True, ["ml/batch"], 1)
    assert {"op": "add", "path": "/spec/priorityClassName", "value": "mid"} in fix.patch
    assert priority_fix(node("a"), ranked("top", 8, "high", "a"), ranked("new", 8))[0] is None


def test_a_higher_priority_ranks_by_its_victims():
    served = running(deployment("web", 2, 8), "a", "b", gpus=8, rank="low")
    _, gentle = priority_fix(node("a"), node("b"), *served, ranked("new", 8))
    _, harsh = priority_fix(node("a"), ranked("bare", 8, "low", "a"), ranked("new", 8))
    assert gentle.index("raise-priority") < gentle.index("add-nodes")
    assert harsh.index("raise-priority") > harsh.index("add-nodes")


@pytest.mark.parametrize(
    "others",
    [[budget("batch", 0)], [node("b"), ranked("twin", 8, "low", "b")], [ranked("peer", 99, "mid")]],
    ids=["breaks a budget", "by lot", "behind its peers"],
)
def test_a_higher_priority_is_not_verified_unless_it_holds(others):
    assert not priority_fix(*FULL, *others, ranked("new", 8))[0].verified


def settled_pods(plane):
    """Once every pod is placed or refused, and nothing has changed for longer than a first backoff."""
    last, since = None, time.monotonic()
    while time.monotonic() - since < 3:
        pods = {pod["metadata"]["name"]: pod for pod in plane.list("v1", "Pod", "ml")}
        now = {name: pod["spec"].get("nodeName") for name, pod in pods.items()}
        refused = (pod["status"] for name, pod in pods.items() if not now[name])
        if now != last or not all(
            each.get("conditions") and not each.get("nominatedNodeName") for each in refused
        ):
            last, since = now, time.monotonic()
        time.sleep(0.2)
    return last


@pytest.mark.control_plane
@pytest.mark.parametrize("seed", [3])
def test_the_real_scheduler_places_every_starts_and_no_waits(seed):
    nodes, held, waiting = backlog(seed)
    with ControlPlane(scheduler=False) as plane:
        plane.create_namespace("ml")
        for pod in (*held, *waiting):
            pod["spec"]["terminationGracePeriodSeconds"] = 0
            del pod["metadata"]["uid"]
        plane.create(*CLASSES, *nodes, *held, *({**pod, "status": None} for pod in waiting))
        table = scope_of(*plane.list("v1", "Node"), *plane.list("v1", "Pod", "ml")).waiting
        plane.start_scheduler()
        after = settled_pods(plane)
    placed = table["job"].map(after).notna()
    assert len(table) == 30
    assert {"starts", "preempts", "waits"} <= set(table["outcome"])
    assert placed[table["outcome"] == "starts"].all()
    assert not placed[table["outcome"].isin(["waits", "never"])].any()
    sure = table[(table["outcome"] == "preempts") & table["certain"]]
    assert (
        not {victim.removeprefix("ml/") for victims in sure["victims"] for victim in victims} & after.keys()
    )


def test_a_workload_without_its_job_has_its_gpus():
    waiting = kueue.cluster(kueue.queue(), kueue.workload("w", 4, owner=("Job", "train"))).waiting
    assert waiting["gpus"].tolist() == [4]


def test_a_bare_pod_waits_under_its_own_name_and_not_that_of_a_group_made_for_it():
    group = volcano.pod_group("podgroup-1", "default", 8, "Inqueue")
    group["metadata"]["ownerReferences"] = [
        {"apiVersion": "v1", "kind": "Pod", "name": "nb", "controller": True}
    ]
    objects = [volcano.node("n"), volcano.queue("default"), group, volcano.pod("nb", 8, "podgroup-1")]
    assert gs.from_objects(objects, complete=True).waiting[["kind", "job"]].values.tolist() == [["Pod", "nb"]]


@pytest.mark.parametrize(("flag", "positions"), [("-A", [1]), ("-n ml", [])])
def test_one_namespace_does_not_show_the_line(flag, positions, tmp_path):
    listed = {
        "apiVersion": "v1",
        "kind": "List",
        "items": [node("n"), build.pod("a", 8, "n"), build.pod("b")],
    }
    (tmp_path / "dump.yaml").write_text(f"# kubectl get nodes,pods {flag} -o json\n{json.dumps(listed)}")
    assert gs.load(tmp_path).waiting["position"].dropna().tolist() == positions


@pytest.mark.parametrize(
    ("text", "gpus"),
    [
        (json.dumps(build.pod("b", 2)), [2]),
        (
            "$ kubectl get pods -A\nNAMESPACE  NAME  READY  STATUS\nml         b     0/1    Pending",
            [],
        ),
    ],
)
def test_nor_does_one_pod_or_a_table(text, gpus):
    waiting = gs.parse(text).waiting
    assert (waiting["position"].isna().tolist(), waiting["gpus"].dropna().tolist()) == ([True], gpus)


def test_a_limit_on_running_applications_is_lifted_by_waiting():
    queues = "partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [%s]}]}]"
    config = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "yunikorn-configs", "namespace": "yunikorn"},
        "data": {"queues.yaml": queues % "{name: a, maxapplications: 1}"},
    }
    pods = [ranked(name, 1, on=on, schedulerName="yunikorn") for name, on in (("a", "n"), ("b", None))]
    for each in pods:
        each["metadata"]["labels"] = {"applicationId": each["metadata"]["name"], "queue": "root.a"}
    assert gs.from_objects([node("n"), config, *pods], complete=True).waiting["outcome"].tolist() == ["waits"]


@pytest.mark.parametrize(
    ("objects", "expected"),
    [
        ([deployment("d", 3, 4)], "waits"),
        ([deployment("d", 3, 9)], "never"),
        ([deployment("d", 3, 2), build.quota(4)], "waits"),
        ([deployment("d", 3, 5), build.quota(4)], "never"),
    ],
)
def test_a_service_of_which_some_replicas_can_start_is_not_never(objects, expected):
    assert column(scope_of(node("a"), *objects)) == {"d": expected}


def limited_job(name, seconds, on=None):
    made = job(name, gpus=8)
    made["spec"]["activeDeadlineSeconds"] = seconds
    return running(made, on, gpus=8, startTime=at(0), active=1)


def test_there_is_no_start_by_after_the_jobs_own_deadline():
    scope = scope_of(node("a"), timed("x", 8, "a", 3600), *limited_job("new", 600))
    assert pd.isna(column(scope, "start_by")["new"])


def test_the_replacement_of_an_expired_pod_may_go_first():
    holder = job("x", gpus=8)
    member = ranked("x-0", 8, "high", "a", activeDeadlineSeconds=600)
    scope = scope_of(node("a"), build.applied(holder, active=1), owned_by(holder, member), ranked("new", 8))
    assert pd.isna(column(scope, "start_by")["new"])


def test_a_deadline_gives_back_a_resource_quota():
    holder = limited_job("x", 570, "a")
    scope = scope_of(node("a", 16), build.quota(8), *holder, job("new", gpus=8))
    assert column(scope, "start_by") == {"new": pd.Timestamp(at(10))}


def test_the_replicas_that_a_quota_refuses_take_none_of_it():
    scope = scope_of(node("a", 16), build.quota(10), deployment("d", 3, 4, priority=9), job("small", gpus=2))
    assert column(scope) == {"d": "waits", "small": "unknown"}


def test_an_elastic_job_may_not_grow_before_the_next_one_starts():
    elastic = volcano.job("elastic", "q", volcano.task("w", 2, 8), minAvailable=1)
    plain = volcano.job("plain", "q", volcano.task("w", 1, 8))
    scope = scope_of(volcano.node("a"), volcano.node("b"), volcano.queue("q"), elastic, plain)
    assert column(scope) == {"elastic": "starts", "plain": "unknown"}
