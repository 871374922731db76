"""Output of real Ray on staged incidents."""

import json
from functools import cache

import pytest

import gpuscope as gs
from tests.support.paths import shared
from tests.support.ray_output import RAY, blockers, files_of

INCIDENTS = sorted(path.name for path in RAY.iterdir() if path.is_dir())


def expected(incident):
    return json.loads((RAY / incident / "expected.json").read_text("utf-8"))


@cache
def whole(incident):
    return gs.load(*files_of(incident))


def changes_of(fix):
    """Each value that a fix of one step sets, by its path. A deletion gives the name of what it deletes."""
    [step] = fix.steps
    if step.action == "delete":
        return {"delete": step.target.name}
    changes, pending = {}, [(change["path"], change.get("value")) for change in step.patch]
    for path, value in pending:
        changes[path] = value
        if isinstance(value, dict | list):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            pending += [(f"{path}/{key}", item) for key, item in items]
    return changes


def free_by_node(scope):
    return {node: own["free"].tolist() for node, own in scope.devices.groupby("node")}


@pytest.mark.parametrize("incident", INCIDENTS)
def test_each_device_has_what_the_raylet_says(incident):
    truth, scope = expected(incident), whole(incident)
    assert free_by_node(scope) == {node: free for node, free in truth.get("devices", {}).items() if free}
    assert set(scope.devices["basis"]) <= {"exact"}


@pytest.mark.parametrize("incident", [name for name in INCIDENTS if (RAY / name / "ray-status.txt").exists()])
@pytest.mark.parametrize("name", ["ray-status.txt", "ray-status-v.txt"])
def test_one_status_finds_the_cause(incident, name):
    assert blockers(gs.load(RAY / incident / name)) == expected(incident)["codes"]


@pytest.mark.parametrize("incident", ["fractional-hang", "fractional-hang-2.9"])
@pytest.mark.parametrize(
    "patterns",
    [
        ("list-nodes.json", "list-actors.json"),
        ("list-nodes.yaml", "list-actors.yaml"),
        ("list-nodes-table.txt", "list-actors-table.txt", "ray-status.txt"),
        ("http/cluster_status.json", "list-tasks.json"),
        ("http/node-*", "http/logical-actors.json"),
        ("debug_state-*", "http/actors.json"),
    ],
)
def test_other_sources_give_the_same_numbers(incident, patterns):
    scope = gs.load(*(path for pattern in patterns for path in (RAY / incident).glob(pattern)))
    finding = scope.explain("A")[0]
    assert (finding.code, finding.severity, finding.affected) == ("device-fragmentation", "blocker", 2)
    assert finding.numbers == {"requested": 0.6, "free": 3.2, "largest_free": 0.4}


def test_the_order_of_files_changes_nothing():
    forward, backward = whole("healthy"), gs.load(*reversed(files_of("healthy")))
    assert [obj.body for obj in forward._case.objects] == [obj.body for obj in backward._case.objects]
    assert forward.explain().verdict == "clear"


def test_waiting_rules_out_the_tidy_packing():
    folder = RAY / "fractions-left-by-exits"
    scope = gs.load(folder / "ray-status.txt", folder / "list-actors.json")
    assert scope.devices[["free", "basis"]].values.tolist() == [[0.5, "inferred"]] * 2


def test_a_bundle_is_counted_once_with_the_work_inside_it():
    holders = whole("healthy").device_holders
    assert holders.groupby("holder")["amount"].sum().to_dict() == {
        "Embedder": 1.2,
        "infer": 0.25,
        "serving": 1,
    }


def test_a_list_that_was_cut_short_is_noted():
    scope = gs.load(RAY / "fractional-hang" / "http" / "actors-limit3.json")
    assert any("3 of 10 actors" in note for note in scope.notes)
    assert scope.explain().verdict == "undetermined"
    assert not any("3 of 10" in note for note in whole("fractional-hang").notes)


@pytest.mark.parametrize(
    ("incident", "kind", "field", "value"),
    [
        ("fractional-hang", "edit-job", "/spec/strategy", "SPREAD"),
        ("idle-placement-group", "stop-work", "delete", "leftover-trial"),
        ("autoscaler-at-max-workers-v2", "add-nodes", "/available_node_types/gpu-group/max_workers", 2),
        ("accelerator-type-missing-v2", "edit-job", "/spec/resources/accelerator_type:V100", 0.001),
        ("strict-pack-unplaceable", "edit-job", "/spec/strategy", "PACK"),
        ("fractional-bundles", "shrink-job", "/spec/bundles/0/resources/GPU", 0.5),
        ("infeasible-request", "shrink-job", "/spec/resources/GPU", 4),
        ("cpu-is-the-blocker", "relax-job", "/spec/resources/CPU", 1.3),
        ("whole-gpu-blocked-by-fractions", "stop-work", "/spec/keepRunning", True),
    ],
)
def test_the_first_fix_is_proven(incident, kind, field, value):
    fix = whole(incident).explain()[0].fixes[0]
    assert (fix.kind, changes_of(fix)[field]) == (kind, value)
    assert fix.verified
    assert not fix.command


def test_one_holder_makes_way_for_a_whole_gpu():
    fix = whole("whole-gpu-blocked-by-fractions").explain()[0].fixes[0]
    assert fix.steps[0].target.name == "Embedder"
    assert [len(places) for places in changes_of(fix)["/spec/ended"].values()] == [1]


def test_the_public_report_of_the_hang():
    finding = gs.load(shared("seeds", "ray-fractional-gpus-hang.txt")).explain()[0]
    assert (finding.code, finding.basis, finding.severity) == ("device-fragmentation", "inferred", "blocker")
    assert finding.numbers == {"requested": 0.6, "free": 3.2, "largest_free": 0.4}
    assert finding.reason.fields["elsewhere"].key == "ray.idle-elsewhere"
    assert not any(fix.verified for fix in finding.fixes)


@pytest.mark.parametrize(("state", "verdict"), [("PENDING", "blocked"), ("REMOVED", "undetermined")])
def test_a_demand_that_the_whole_list_of_groups_lacks_is_in_doubt(tmp_path, state, verdict):
    folder = RAY / "strict-pack-unplaceable"
    groups = (folder / "list-placement-groups.json").read_text("utf-8").replace("PENDING", state)
    (tmp_path / "groups.json").write_text(groups, "utf-8")
    assert gs.load(folder / "ray-status-v.txt", tmp_path).explain().verdict == verdict
