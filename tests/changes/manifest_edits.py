"""Workloads with one edit each, from tests/data/manifest_edits.txt, and the API server's word on them."""

import re
from typing import NamedTuple

import yaml

from gpuscope.core.objects import dig
from tests.support.build import GPU, node
from tests.support.control_plane import ApiError
from tests.support.paths import ROOT

VERSIONS = {
    "Pod": "v1",
    **dict.fromkeys(("Deployment", "StatefulSet", "DaemonSet"), "apps/v1"),
    **dict.fromkeys(("Job", "CronJob"), "batch/v1"),
}
#: It has room for every workload here, and the labels that they select.
NODE = node("a", labels={"pool": "gpu", "gpu": "true", "count": "8", "zone": "z"})
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class Edit(NamedTuple):
    place: str
    kinds: list
    line: str

    def of(self, kind):
        text = re.sub(r"LONG(\d+)", lambda found: "a" * int(found[1]), self.line)
        text = text.replace("REQUIRED", _REQUIRED).replace("PREFERRED", f"preferred{_REQUIRED[8:]}")
        made, fields = workload(kind), yaml.safe_load(f"{{{text.replace('1e9', '1.0e+9')}}}")
        above = ("spec", "jobTemplate") if kind == "CronJob" else ()
        template = () if kind == "Pod" else (*above, "spec", "template")
        paths = {"top": (), "template": template, "pod": (*template, "spec")}
        paths |= {"container": (*template, "spec", "containers", 0), "term": paths["pod"]}
        if self.place == "term":
            terms = {"nodeSelectorTerms": [{"matchExpressions": [fields]}]}
            fields = {"affinity": {"nodeAffinity": {_REQUIRED: terms}}}
        target = dig(made, *paths.get(self.place, (self.place,)))
        target.update(fields)
        for key in [key for key in fields if fields[key] == "DROP"]:
            del target[key]
        return made


def edits():
    for line in (ROOT / "tests/data/manifest_edits.txt").read_text(encoding="utf-8").splitlines():
        if line.startswith("["):
            place, *kinds = line.strip("[]").split()
        elif line and not line.startswith("#"):
            yield Edit(place, kinds or list(VERSIONS), line)


def workload(kind):
    main = {"name": "main", "image": "example.com/x", "resources": {"limits": {GPU: 1}}}
    main["volumeMounts"] = [{"name": "shm", "mountPath": "/dev/shm"}]
    spec = {"containers": [main], "volumes": [{"name": "shm", "emptyDir": {}}]}
    template = {"metadata": {"labels": {"app": "w"}}, "spec": spec}
    if VERSIONS[kind] == "apps/v1":
        spec = {"selector": {"matchLabels": {"app": "w"}}, "template": template}
        spec |= {"serviceName": "w"} if kind == "StatefulSet" else {}
    elif kind != "Pod":
        spec["restartPolicy"] = "Never"
        spec = {"parallelism": 1, "completions": 1, "template": template}
        spec = {"schedule": "0 3 * * *", "jobTemplate": {"spec": spec}} if kind == "CronJob" else spec
    return {"apiVersion": VERSIONS[kind], "kind": kind, "metadata": {"name": "w"}, "spec": spec}


def refusal(cluster, manifest):
    """Why the server refuses the manifest, or a pod or claim that is made from it. None if it takes all."""
    try:
        stored = _dry_run(cluster, _as_kubectl_sends(manifest))
        spec = dig(stored, "spec", "jobTemplate", "spec") or stored["spec"]
        if stored["kind"] != "Pod":
            _dry_run(cluster, _pod_of(stored, spec))
        for claim in spec.get("volumeClaimTemplates", ()):
            _dry_run(cluster, claim | {"apiVersion": "v1", "kind": "PersistentVolumeClaim"})
    except (ApiError, KeyError) as error:
        return repr(error)
    return None


def _as_kubectl_sends(value):
    if isinstance(value, dict):
        return {key: _as_kubectl_sends(item) for key, item in value.items() if item is not None}
    return list(map(_as_kubectl_sends, value)) if isinstance(value, list) else value


def _dry_run(cluster, manifest):
    namespace = dig(manifest, "metadata", "namespace") or "default"
    path = cluster.path(manifest["apiVersion"], manifest["kind"], namespace)
    return cluster.request("POST", f"{path}?dryRun=All&fieldValidation=Strict", manifest)


def _pod_of(stored, spec):
    """With what its controller adds that can make it invalid."""
    pod, name = spec["template"], stored["metadata"]["name"]
    metadata = {key: dig(pod, "metadata", key, default={}) for key in ("labels", "annotations")}
    if stored["kind"] == "StatefulSet":
        metadata["labels"]["controller-revision-hash"] = f"{name}-0123456789"
        claims = [claim["metadata"]["name"] for claim in spec.get("volumeClaimTemplates", ())]
        volumes = [volume for volume in pod["spec"].get("volumes", ()) if volume["name"] not in claims]
        pod["spec"] |= {
            "hostname": f"{name}-0",
            "subdomain": spec.get("serviceName"),
            "volumes": volumes + [{"name": each} for each in claims],
        }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata | {"name": "p"}, "spec": pod["spec"]}
