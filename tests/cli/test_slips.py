"""A slip of the hand must not look like good news, or cost a file."""

import json

import pytest
import yaml

import gpuscope as gs
from gpuscope.cli import main
from tests.support.build import job, node, pod

UNREADABLE = {
    "missing": None,
    "broken": "apiVersion: v1\nkind: Pod\nmetadata:\n  name: [oops\n",
    "template": "apiVersion: v1\nkind: Pod\nmetadata:\n  name: {{ .Values.name }}\n",
    "cut off": '{"apiVersion": "v1", "kind": "List", "items": [\n{"apiVersion": "v1", ',
}


@pytest.fixture
def healthy(tmp_path):
    items = [node("a"), pod("runs", on="a")]
    items[0]["metadata"]["uid"] = "uid-a"
    path = tmp_path / "dump.yaml"
    path.write_text(yaml.dump({"apiVersion": "v1", "kind": "List", "items": items}), encoding="utf-8")
    return path


@pytest.fixture(params=UNREADABLE)
def unreadable(request, tmp_path):
    path = tmp_path / "more.yaml"
    if text := UNREADABLE[request.param]:
        path.write_text(text, encoding="utf-8")
    return path


def test_input_that_was_not_read_rules_out_clear(healthy, unreadable, tmp_path):
    assert gs.load(healthy).explain().verdict == "clear"
    scope = gs.load(healthy, unreadable)
    assert scope.explain().verdict == "undetermined"
    assert gs.load(scope.save(tmp_path / "saved", redact=True)).explain().verdict == "undetermined"


@pytest.mark.parametrize(("gpus", "status"), [(1, 2), (9, 1)])
def test_a_check_does_not_pass_manifests_that_it_could_not_read(healthy, unreadable, tmp_path, gpus, status):
    manifest = tmp_path / "job.yaml"
    manifest.write_text(yaml.dump(job("train", gpus=gpus)), encoding="utf-8")
    assert main(["check", str(manifest), str(unreadable), "--against", str(healthy)]) == status


@pytest.mark.parametrize(
    ("words", "status", "first"),
    [
        (["explain", "runs"], 0, "CLEAR: runs has 1 pod"),
        (["explain", "logs"], 2, "gpuscope: There is no file logs. The input has nothing named logs."),
        (["explain", "--job", "rusn"], 0, "UNDETERMINED: The input has nothing named rusn."),
        (["what-if", "runs"], 2, "gpuscope: runs has 1 pod, and none waits for a node."),
        (["what-if", "rusn"], 2, "gpuscope: rusn is no file, and no job that is seen to wait."),
        (["report", "--out", "incident.pdf"], 2, "gpuscope: A report is HTML or Markdown"),
    ],
)
def test_a_word_after_the_files_is_answered_first(healthy, capsys, monkeypatch, words, status, first):
    monkeypatch.chdir(healthy.parent)
    assert main([words[0], str(healthy), *words[1:]]) == status
    assert "".join(capsys.readouterr()).startswith(first)


def test_what_if_lists_one_job(capsys):
    main(["what-if", "--sample", "node-fragmentation", "--job", "finetune-0", "--format", "json"])
    assert [row["job"] for row in json.loads(capsys.readouterr().out)["waiting"]] == ["finetune-0"]


def test_a_dump_among_the_manifests_is_pointed_out(healthy, capsys):
    assert main(["check", str(healthy)]) == 2
    assert "--against" in capsys.readouterr().err


def test_a_report_does_not_take_a_jobs_name_for_a_lost_file(healthy, tmp_path, capsys):
    assert main(["report", str(healthy), "runs", "--out", str(tmp_path / "out.html")]) == 2
    assert "takes no job's name" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["snapshot", "report"])
def test_an_input_is_never_overwritten(healthy, command):
    before = healthy.read_bytes()
    assert main([command, str(healthy), "--out", str(healthy)]) == 2
    assert healthy.read_bytes() == before


def test_a_dash_writes_to_standard_output(healthy, capsys):
    assert main(["report", str(healthy), "--out", "-", "--format", "markdown"]) == 0
    assert capsys.readouterr().out.startswith("# ")


@pytest.mark.parametrize("wrong", [["--bogus"], ["--year", "last"]])
def test_a_wrong_option_still_gives_json(wrong, capsys):
    assert main(["explain", *wrong, "--format", "json"]) == 2
    assert wrong[0] in json.loads(capsys.readouterr().out)["summary"]
