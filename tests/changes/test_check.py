import io
import json
import sys
from pathlib import Path

import pytest
import yaml

import gpuscope as gs
from gpuscope.cli import main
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
from tests.support.paths import ROOT

TAINT = {"key": "reserved", "effect": "NoSchedule"}


def beside(rule, app):
    term = {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": "kubernetes.io/hostname"}
    return {rule: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def labelled_x(obj):
    return obj | {"metadata": obj["metadata"] | {"labels": {"app": "x"}}}


def outcomes(manifests, *cluster):
    checked = gs.check(manifests, gs.from_objects(cluster, complete=True) if cluster else None)
    return checked.workloads["outcome"].tolist()


@pytest.mark.parametrize(
    ("workload", "cluster", "outcome"),
    [
        (job("j", gpus=2), [node("a"), pod("hog", 6, on="a")], "runs now"),
        (job("j", gpus=3), [node("a"), pod("hog", 6, on="a")], "waits"),
        (job("j", gpus=9), [node("a")], "can never run"),
        (job("j", gpus=0.5), [node("a")], "can never run"),
        (job("j", nodeSelector={"pool": "x"}), [node("a")], "can never run"),
        (job("j", priorityClassName="absent"), [node("a")], "can never run"),
        (job("j"), [node("a", taints=[TAINT])], "can never run"),
        (job("j"), [node("a", unschedulable=True)], "waits"),
        (job("j", gpus=3), [node("a"), quota(4), pod("hog", 2, on="a")], "waits"),
        (job("j", gpus=5), [node("a"), quota(4)], "can never run"),
        (deployment("d", 3, gpus=2), [node("a"), quota(4)], "can never run"),
        (deployment("d", 3, gpus=5), [node("a"), node("b")], "can never run"),
        (job("j", pods=3, gpus=5), [node("a"), node("b")], "waits"),
        (job("j", schedulingGates=[{"name": "data"}]), [node("a")], "waits"),
        (deployment("d", 1) | {"spec": deployment("d", 1)["spec"] | {"paused": True}}, [node("a")], "waits"),
        (deployment("d", 1, nodeName="a"), [node("a", taints=[TAINT])], "unknown"),
        (deployment("d", 2, affinity=beside("podAntiAffinity", "d")), [node("a")], "can never run"),
        (
            job("j", affinity=beside("podAntiAffinity", "x")),
            [node("a"), labelled_x(pod("x", on="a"))],
            "waits",
        ),
        (job("j", affinity=beside("podAffinity", "x")), [node("a")], "waits"),
        (deployment("d", 2, gpus=6), [node("a", unschedulable=True)], "can never run"),
        (deployment("d", 0), [node("a")], "runs now"),
        (job("j", gpus=8), [node("a"), pod("earlier", 8)], "unknown"),
        (in_kueue(job("j", gpus=5)), [node("a"), *kueue_queue(4)], "can never run"),
        (in_kueue(job("j")), [node("a")], "can never run"),
        (volcano.job("v", "q", volcano.task("w", 2, 8)), [node("a"), volcano.queue("q")], "can never run"),
        (volcano.job("v", "q", volcano.task("w", 1, 1)), [node("a"), volcano.queue("q", "Closed")], "waits"),
    ],
)
def test_a_workload_runs_now_waits_or_can_never_run(workload, cluster, outcome):
    assert outcomes(workload, *cluster) == [outcome]


@pytest.mark.parametrize(
    ("make", "limit"),
    [
        (lambda name: job(name, gpus=5), []),
        (lambda name: deployment(name, 2, gpus=3), []),
        (lambda name: pod(name, 5), []),
        (lambda name: job(name, gpus=3), [quota(4)]),
        (lambda name: in_kueue(job(name, gpus=3)), kueue_queue(4)),
        (
            lambda name: volcano.job(name, "q", volcano.task("w", 1, 3)),
            [volcano.queue("q", capability={GPU: 4})],
        ),
    ],
)
def test_workloads_that_fit_alone_do_not_all_run_now(make, limit):
    assert outcomes([make("one")], node("a"), *limit) == ["runs now"]
    assert outcomes([make("one"), make("two")], node("a"), *limit) == ["runs now", "waits"]


def test_only_the_submitted_workloads_are_judged():
    checked = gs.check(job("j"), gs.from_objects([node("a"), pod("stuck", 9)], complete=True))
    assert (checked.verdict, list(checked), checked.summary) == ("clear", [], "1 workload: 1 runs now.")


def test_a_manifest_without_a_namespace_takes_the_given_one():
    cluster, manifest = (
        gs.from_objects([node("a"), quota(1)], complete=True),
        job("j", gpus=2, namespace=None),
    )
    assert gs.check(manifest, cluster).workloads[["namespace", "outcome"]].values.tolist() == [
        ["default", "runs now"]
    ]
    assert gs.check(manifest, cluster, namespace="ml")[0].code == "namespace-quota"


def test_without_a_cluster_only_what_the_manifests_prove_is_reported():
    assert outcomes([job("fine"), job("half", gpus=0.5)]) == ["unknown", "can never run"]
    assert outcomes([quota(4), job("j", gpus=5)]) == ["can never run"]
    assert outcomes([quota(4), job("one", gpus=3), job("two", gpus=3)]) == ["unknown", "waits"]
    queue = volcano.queue("q", capability={GPU: 4})
    assert outcomes([queue, volcano.job("v", "q", volcano.task("w", 1, 5))]) == ["can never run"]


def test_a_workload_takes_the_place_of_its_namesake():
    old = applied(job("j", gpus=8), active=1)
    cluster = [node("a"), old, owned_by(old, pod("j-x", 8, on="a"))]
    assert outcomes(job("j", gpus=7), *cluster) == ["runs now"]


def test_a_rollout_needs_room_beside_the_old_pod():
    old = applied(deployment("d", 1, gpus=8), replicas=1)
    cluster = [node("a"), old, owned_by(old, pod("d-x", 8, on="a"))]
    assert outcomes(deployment("d", 1, gpus=8), *cluster) == ["unknown"]
    assert outcomes(deployment("d", 1, gpus=7), *cluster) == ["waits"]


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    dump = tmp_path / "cluster.json"
    items = [
        node("a"),
        pod("hog", 6, on="a"),
        pod("dns", 0, on="a", namespace="kube-system"),
        applied(quota(99)),
    ]
    dump.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}), encoding="utf-8")

    def command(manifest, *options):
        text = manifest if isinstance(manifest, str) else yaml.safe_dump(manifest)
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8"))
        return main(["check", "-", "--against", str(dump), *options]), capsys.readouterr().out

    return command


@pytest.mark.parametrize(
    ("manifest", "strict", "lenient"),
    [(job("j", gpus=2), 0, 0), (job("j", gpus=3), 1, 0), (job("j", gpus=9), 1, 1), ("Hello there.", 2, 2)],
)
def test_the_exit_status_suits_ci(run, manifest, strict, lenient):
    assert (run(manifest)[0], run(manifest, "--allow-waiting")[0]) == (strict, lenient)


def test_each_format_names_the_outcome(run):
    printed = json.loads(run(job("j", gpus=9), "--format", "json")[1])
    assert printed.keys() == gs.sample("healthy").explain().to_dict().keys() | {"workloads"}
    assert [(row["name"], row["code"]) for row in printed["workloads"]] == [("j", "request-too-large")]
    assert run(job("j", gpus=9))[1].startswith("can never run  Job ml/j\n")
    assert "| can never run | Job ml/j |" in run(job("j", gpus=9), "--format", "markdown")[1]
    assert "can never run" in gs.check(job("j", gpus=0.5))._repr_html_()


def test_the_pre_commit_hook_checks_a_folder(tmp_path):
    [hook] = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text(encoding="utf-8"))
    for name, manifest in {"quota": quota(4), "job": job("j", gpus=5)}.items():
        (tmp_path / f"{name}.yaml").write_text(
            f"---\n# Source: x\n{yaml.safe_dump(manifest)}", encoding="utf-8"
        )
    assert main([*hook["entry"].split()[1:], str(tmp_path)]) == 1


@pytest.mark.parametrize(
    "manifest",
    [job("j"), deployment("d", 2), in_kueue(job("j")), volcano.job("v", "q", volcano.task("w", 1, 1))],
)
def test_no_command_asks_about_a_job_that_was_never_submitted(manifest):
    for cluster in (None, gs.from_objects([node("a")], complete=False)):
        checked = gs.check(manifest, cluster)
        commands = [*checked.next, *(command for found in checked for command in found.next)]
        assert commands and not [each for each in commands if "describe" in each or "get events" in each]


def test_each_version_of_a_workload_in_a_folder_is_judged(tmp_path):
    for name, gpus in {"dev.yaml": 9, "prod.yaml": 1, "README.md": 99}.items():
        (tmp_path / name).write_text(yaml.safe_dump(job("j", gpus=gpus)), encoding="utf-8")
    checked = gs.check(tmp_path, gs.from_objects([node("a")], complete=True))
    assert [(Path(each.workload.source).name, each.outcome) for each in checked.judged] == [
        ("prod.yaml", "runs now"),
        ("dev.yaml", "can never run"),
    ]


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: c}\n", 0),
        ("apiVersion: v1\nkind: Secret\nmetadata: {name: s}\n", 0),
        ("apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization\nresources:\n- job.yaml\n", 0),
        ("apiVersion: a.io/v1\nkind: Alert\nspec: {text: '{{ if .Firing }}!{{ end }}'}\n", 0),
        ("", 2),
        (yaml.safe_dump(job("j")).replace("\n  name", "\n\tname"), 2),
        (yaml.safe_dump(job("j")).replace("name: j", "name: {{ .Release.Name }}"), 2),
    ],
)
def test_only_what_kubectl_could_not_read_is_unusable(run, text, status):
    assert run(text)[0] == status
