"""Drain plans and defragmentation plans, in Python and on the command line."""

import json

import pytest

import gpuscope as gs
from gpuscope.cli import main
from tests.support.backlog import CLASSES, budget, ranked, running
from tests.support.build import GPU, deployment, job, node, owned_by


def scope_of(*objects):
    return gs.from_objects([*CLASSES, *objects], complete=True)


def service(name, gpus, *nodes, **options):
    return running(deployment(name, len(nodes), gpus), *nodes, gpus=gpus, **options)


def fates(scope, *nodes):
    plan = scope.what_if(drain=nodes).changes.drain
    return dict(zip(plan["pod"], zip(plan["outcome"], plan["to"].fillna(""), strict=True), strict=True))


def busy_node():
    fragile = job("fragile")
    fragile["spec"]["backoffLimit"] = 0
    daemon = owned_by(
        {"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "agent"}},
        ranked("agent", 0, on="a"),
    )
    guarded = [*service("guarded", 1, "a"), budget("guarded", 0)]
    others = [
        ranked("bare", 1, on="a"),
        *running(fragile, "a"),
        *service("web", 2, "a"),
        *service("big", 3, "a"),
    ]
    return [node("a"), node("b", 2), daemon, *guarded, *others]


def test_a_drain_plan_tells_each_pods_fate():
    assert fates(scope_of(*busy_node()), "a") == {
        "guarded-0": ("blocked", ""),
        "bare": ("lost", ""),
        "fragile-0": ("fails", ""),
        "big-0": ("waits", ""),
        "web-0": ("moves", "b"),
    }


def test_a_budget_lets_pods_go_in_turn_only_if_their_replacements_start():
    pods = [node("a"), *service("web", 2, "a", "a"), budget("web", 1)]
    assert [fate for fate, _ in fates(scope_of(*pods, node("b")), "a").values()] == ["moves", "moves"]
    assert [fate for fate, _ in fates(scope_of(*pods), "a").values()] == ["blocked", "waits"]


def test_a_drained_pod_preempts_and_comes_after_older_pods():
    held = [node("a"), node("b"), ranked("cheap", 8, "low", "b")]
    assert fates(scope_of(*held, *service("web", 8, "a", rank="high")), "a") == {"web-0": ("preempts", "b")}
    behind = scope_of(node("a"), node("b"), *service("web", 8, "a"), ranked("old", 8, minute=9))
    assert fates(behind, "a") == {"web-0": ("waits", "")}


def scattered():
    """b is the cheapest to free, and then a. c holds a bare pod, and e is free already."""
    served = service("web", 2, "a", "a", "b", "d")
    return [*map(node, "abcde"), *served, ranked("bare", 1, on="c"), *running(job("train"), "d")]


@pytest.mark.parametrize(
    ("wanted", "freed", "moves"), [(1, ["b"], 1), (2, ["b", "a"], 3), (4, ["b", "a"], 3)]
)
def test_defragmenting_takes_the_fewest_safe_moves(wanted, freed, moves):
    plan = scope_of(*scattered()).defragment(wanted)
    assert (plan.nodes, len(plan.moves), plan.verified) == (freed, moves, True)
    assert set(plan.moves["to"]).isdisjoint([*freed, "e"])
    assert "kubectl cordon e" in plan.command


def test_the_cheapest_node_is_passed_over_if_the_others_need_its_room():
    sizes = {"a": 8, "b": 2, "c": 2, "d": 2}
    pods = [
        *service("x", 1, "b", "b", "d"),
        *service("y", 1, "a", "c", "c"),
        ranked("bare", 1, on="d", cpu=64),
    ]
    plan = scope_of(
        *(node(name, gpus) for name, gpus in sizes.items()), *pods, node("z", 1), ranked("pin", 1, on="z")
    )
    assert plan.defragment(2).nodes == ["b", "c"]


def sharing_cards(made):
    made["metadata"]["labels"] |= {
        f"{GPU}.count": "2",
        f"{GPU}.replicas": "4",
        f"{GPU}.sharing-strategy": "mps",
    }


def being_deleted(made):
    made["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"


@pytest.mark.parametrize("spoil", [sharing_cards, being_deleted])
def test_no_pod_moves_to_a_node_that_does_not_serve_it_as_well(spoil):
    spoil(other := node("b"))
    objects = [node("a"), other, *service("web", 2, "a", "b"), ranked("bare", 1, on="b")]
    assert scope_of(*objects).defragment().nodes == []
    plan = scope_of(*objects, node("c"), ranked("pin", 1, on="c")).defragment()
    assert plan.moves["to"].tolist() == ["c"]
    assert "kubectl cordon b" in plan.command


def test_a_node_that_has_lost_a_card_is_not_the_one_to_free():
    lacking = node("a", 7, labels={f"{GPU}.count": "8"})
    assert scope_of(lacking, node("b"), *service("web", 1, "a", "b", "b")).defragment().nodes == ["b"]


def test_no_move_breaks_a_budget_or_restarts_a_job_unasked():
    assert scope_of(*scattered(), budget("web", 0)).defragment().nodes == []
    jobs = scope_of(node("a"), node("b"), *running(job("train"), "a"), ranked("bare", 1, on="b"))
    assert (jobs.defragment().nodes, jobs.defragment(restart_jobs=True).nodes) == ([], ["a"])


def test_a_plan_is_not_verified_if_a_waiting_job_may_take_the_room():
    scope = scope_of(node("a", 4), node("b", 4), *service("web", 2, "a", "b"), ranked("new", 2))
    assert (len(scope.defragment().nodes), scope.defragment().verified) == (1, False)


@pytest.mark.parametrize("arguments", [{"nodes": 0}, {"nodes": "2"}, {"like": "absent"}])
def test_a_plan_refuses_bad_arguments(arguments):
    with pytest.raises(gs.InputError):
        scope_of(*scattered()).defragment(**arguments)


@pytest.fixture
def run(tmp_path, capsys):
    def run(objects, *words):
        path = scope_of(*objects).save(tmp_path / "cluster.gpuscope")
        return main(["what-if", str(path), *words]), capsys.readouterr().out

    return run


def test_the_command_plans_a_drain_and_a_defragmentation(run):
    status, out = run(busy_node(), "--drain", "a", "--format", "json")
    assert (status, [move["outcome"] for move in json.loads(out)["moves"]][:2]) == (1, ["blocked", "lost"])
    status, out = run(scattered(), "--free-nodes", "1", "--format", "json")
    assert (status, json.loads(out)["nodes"]) == (0, ["b"])
    assert run(scattered(), "--free-nodes", "3")[0] == 1


@pytest.mark.parametrize("form", ["text", "markdown", "json"])
def test_the_command_takes_a_priority(run, form):
    objects = [node("a"), ranked("cheap", 8, "low", "a"), ranked("new", 8)]
    assert "cheap" not in run(objects, "--format", form)[1]
    status, out = run(objects, "--priority", "new=high", "--format", form)
    assert (status, "ml/cheap" in out) == (0, True)


@pytest.mark.parametrize(
    "words", ["--priority new", "--quota x=1", "--replicas web=two", "--like a", "--drain z"]
)
def test_the_command_refuses_what_it_cannot_read(run, words):
    assert run(scattered(), *words.split())[0] == 2
