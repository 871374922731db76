import json

import pytest
import yaml

import gpuscope as gs
from tests.support.build import owned_by
from tests.support.ecosystem import (
    GPU,
    blockers,
    codes,
    event,
    node,
    obj,
    only_blocker,
    pod,
    pod_spec,
    scope,
    told,
    verified,
)
from tests.support.paths import CAPTURES, INCIDENTS

MEMORY, CORES, PERCENT = (f"nvidia.com/{name}" for name in ("gpumem", "gpucores", "gpumem-percentage"))


def hami_node(name="n1", cards=2, slots=10, as_json=False, healthy=True, **fields):
    listed = [
        {"id": f"{name}-{n}", "count": slots, "devmem": 16000, "devcore": 100, "type": "NVIDIA-Tesla T4",
         "numa": n, "health": healthy}
        for n in range(cards)
    ]  # fmt: skip
    records = "".join(
        ",".join(str(v).replace("True", "true").replace("False", "false") for v in c.values()) + ":"
        for c in listed
    )
    register = {"hami.io/node-nvidia-register": json.dumps(listed) if as_json else records}
    return node(name, {GPU: str(cards * slots)}, annotations=register, **fields)


def holder(name, card, memory, cores=0):
    notes = {"hami.io/vgpu-devices-allocated": f"{card},NVIDIA,{memory},{cores}:;"}
    return pod(
        name,
        {GPU: 1, MEMORY: memory},
        on=card.split("-")[0],
        annotations=notes,
        schedulerName="hami-scheduler",
    )


def asking(*limits, **fields):
    return pod("p", *limits, schedulerName="hami-scheduler", **fields)


def verified_fix(finding, kind):
    return next(fix for fix in finding.fixes if fix.verified and fix.kind == kind)


def new_request(finding):
    """The amount that the verified smaller slice asks for."""
    changes = [step.patch for step in verified_fix(finding, "shrink-job").steps if step.patch]
    [amount] = {operation["value"] for patch in changes for operation in patch}
    return amount


HALF_FULL = holder("a", "n1-0", 10000), holder("b", "n1-1", 9000)


@pytest.mark.parametrize("as_json", [False, True])
def test_enough_in_all_but_on_no_card(as_json):
    found = scope(hami_node(as_json=as_json), *HALF_FULL, asking({GPU: 1, MEMORY: 8000}))
    cause = only_blocker(found)
    assert (cause.code, cause.basis, cause.resources) == ("device-fragmentation", "computed", [MEMORY])
    assert cause.numbers == {"requested": 8000, "free": 13000, "largest_free": 7000}
    assert [fix.kind for fix in cause.fixes if fix.verified] == ["shrink-job", "move-pods"]
    assert new_request(cause) == "7000"
    assert [step.target.name for step in verified_fix(cause, "move-pods").steps] == ["b"]
    first = found.devices.iloc[0]
    assert first[["system", "resource", "capacity", "used", "basis"]].tolist() == [
        "hami",
        MEMORY,
        16000,
        10000,
        "exact",
    ]
    assert set(found.devices["system"]) == {"hami"}
    assert found.device_holders.query("resource == @MEMORY")["holder"].tolist() == [
        "ml/a",
        "ml/b",
    ]


@pytest.mark.parametrize(
    ("limits", "code", "resource"),
    [
        ([{GPU: 1, MEMORY: 14000}], "insufficient-resource", MEMORY),
        ([{GPU: 1, MEMORY: 17000}], "request-too-large", MEMORY),
        ([{GPU: 3, MEMORY: 100}], "request-too-large", GPU),
        ([{GPU: 1, PERCENT: 50}], "device-fragmentation", MEMORY),
        ([{GPU: 1}], "insufficient-resource", MEMORY),
        ([{GPU: 2, MEMORY: 6500}], "device-fragmentation", MEMORY),
        ([{GPU: 1, MEMORY: 100, CORES: 100}], "device-fragmentation", CORES),
        ([{GPU: 1, MEMORY: 4000}] * 3, "device-fragmentation", MEMORY),
    ],
)
def test_the_most_specific_cause(limits, code, resource):
    cause = only_blocker(scope(hami_node(), *HALF_FULL, asking(*limits)))
    assert (cause.code, cause.resources[0]) == (code, resource)


@pytest.mark.parametrize(
    "limits",
    [[{GPU: 1, MEMORY: 7000}], [{GPU: 2, MEMORY: 6000}], [{MEMORY: 10}], [{GPU: 1, MEMORY: 3000}] * 4],
)
def test_a_slice_that_fits_is_clear(limits):
    assert scope(hami_node(), *HALF_FULL, asking(*limits)).explain().verdict == "clear"


def test_cards_of_two_nodes_do_not_make_a_pair():
    full = holder("a", "n1-0", 16000), holder("b", "n2-0", 16000)
    cause = only_blocker(scope(hami_node(), hami_node("n2"), *full, asking({GPU: 2, MEMORY: 8000})))
    assert (cause.code, cause.numbers) == (
        "node-fragmentation",
        {"requested": 2, "free": 2, "largest_free": 1},
    )


def test_a_card_without_cores_left_takes_nobody():
    found = scope(hami_node(cards=1), holder("a", "n1-0", 10, cores=100), asking({GPU: 1, MEMORY: 10}))
    assert only_blocker(found).resources == [CORES]


@pytest.mark.parametrize(
    ("notes", "blocked"),
    [
        ({"nvidia.com/use-gputype": "A100,t4"}, False),
        ({"nvidia.com/use-gputype": "A100"}, True),
        ({"nvidia.com/nouse-gputype": "T4"}, True),
        ({"nvidia.com/use-gpuuuid": "n1-7"}, True),
        ({"nvidia.com/nouse-gpuuuid": "n1-0"}, False),
    ],
)
def test_type_and_uuid_filters(notes, blocked):
    found = blockers(scope(hami_node(), asking({GPU: 1, MEMORY: 10}, annotations=notes)))
    assert [(cause.code, bool(verified(cause))) for cause in found] == [("node-affinity", True)] * blocked


def test_cards_on_nodes_that_other_filters_refuse_do_not_count():
    idle = hami_node("n2", taints=[{"key": "dedicated", "effect": "NoSchedule"}])
    found = scope(hami_node(), idle, *HALF_FULL, asking({GPU: 1, MEMORY: 8000}))
    assert only_blocker(found).numbers["free"] == 13000


def test_unhealthy_cards_are_hidden():
    found = scope(hami_node(healthy=False), asking({GPU: 1, MEMORY: 10}))
    assert codes(found) == ["resource-not-advertised", "hidden-gpu"]


def test_replicas_take_their_slices_in_turn():
    template = {"metadata": {"labels": {"app": "x"}}, "spec": pod_spec({GPU: 1, MEMORY: 10000})}
    spec = {"replicas": 3, "selector": {"matchLabels": {"app": "x"}}, "template": template}
    cause = only_blocker(scope(hami_node(), obj("apps/v1", "Deployment", "web", "ml", spec=spec)))
    assert (cause.code, cause.affected) == ("device-fragmentation", 1)
    assert new_request(cause) == "8000"


def test_guessed_occupancy_blocks_only_when_the_scheduler_refuses():
    unplaced = [pod(name, {GPU: 1, MEMORY: 10000}, on="n1") for name in "ab"]
    objects = hami_node(), *unplaced, asking({GPU: 1, MEMORY: 8000})
    assert codes(scope(*objects), "warning") == ["device-fragmentation"]
    assert set(scope(*objects).devices["basis"]) == {"inferred"}
    cause = only_blocker(scope(*objects, event("Pod", "p", "0/1 nodes are available: 1 NodeUnfitPod.")))
    assert (cause.code, cause.basis) == ("device-fragmentation", "inferred")


def test_a_refusal_for_cards_that_have_room_is_a_disagreement():
    refused = event("Pod", "p", "1 nodes CardInsufficientMemory(n1)", "FilteringFailed")
    found = scope(hami_node(), asking({GPU: 1, MEMORY: 8000}), refused)
    assert codes(found) == ["insufficient-resource", "model-disagrees"]


def test_the_model_speaks_for_a_message_that_names_another_measure():
    refused = event("Pod", "p", "1 nodes CardInsufficientCore(n1)", "FilteringFailed")
    found = scope(hami_node(), *HALF_FULL, asking({GPU: 1, MEMORY: 8000}), refused)
    assert codes(found) == ["device-fragmentation"]


def test_nodes_pasted_without_their_cards_leave_the_cause_to_the_message():
    objects = node("n1", {GPU: "20"}), asking({GPU: 1, MEMORY: 8000})
    assert only_blocker(scope(*objects)).code == "resource-not-advertised"
    refused = event("Pod", "p", "1 nodes CardInsufficientMemory(n1)", "FilteringFailed")
    assert only_blocker(scope(*objects, refused)).code == "insufficient-resource"


def test_a_plain_shortage_of_the_same_resource_confirms_guessed_fragmentation():
    memory = "volcano.sh/gpu-memory"
    cards = node("n1", {memory: "32000", "volcano.sh/gpu-number": "2"})
    objects = cards, *(pod(name, {memory: 10000}, on="n1") for name in "ab"), pod("p", {memory: 8000})
    assert codes(scope(*objects), "warning") == ["device-fragmentation"]
    refused = event("Pod", "p", f"0/1 nodes are available: 1 Insufficient {memory}.")
    assert only_blocker(scope(*objects, refused)).code == "device-fragmentation"


def test_vgpu_slots_are_not_whole_gpus():
    assert scope(node("n1", {"volcano.sh/vgpu-number": "80"})).devices.empty


def test_cards_without_a_pod_list_are_not_idle():
    found = gs.parse(yaml.safe_dump_all([hami_node(), asking({GPU: 1, MEMORY: 8000})]))
    assert found.explain().verdict == "undetermined"
    assert found.devices["free"].isna().all()


def test_a_pod_that_the_webhook_missed():
    missed = pod("p", {GPU: 1, MEMORY: 10}, schedulerName="default-scheduler")
    assert only_blocker(scope(hami_node(), missed)).code == "resource-not-advertised"


def test_a_cut_off_register_gets_a_note_and_no_verdict():
    cut = node("n1", {GPU: "20"}, annotations={"hami.io/node-nvidia-register": "GPU-1,10,160..."})
    found = scope(cut, asking({GPU: 1, MEMORY: 10}))
    assert found.explain().verdict == "undetermined"
    assert any("cut off" in str(note) for note in found.notes)


@pytest.mark.parametrize(
    ("message", "code", "resources"),
    [
        ("1 nodes CardInsufficientMemory(n1)", "insufficient-resource", [MEMORY]),
        ("2 nodes CardInsufficientCore(n1,n2)", "insufficient-resource", [CORES]),
        ("1 nodes CardTimeSlicingExhausted(n1)", "insufficient-resource", [GPU]),
        ("1 nodes NodeInsufficientDevice(n1)", "request-too-large", [GPU]),
        ('"request devices nums cannot exceed the total" request devices nums=16 node device nums=8',
         "request-too-large", [GPU]),
        ("0/1 nodes are available: 1 Insufficient GPU Memory in one device.", "device-fragmentation",
         ["aliyun.com/gpu-mem"]),
        ("1 nodes CardTypeMismatch(n1)", "node-affinity", []),
        ("1 nodes ResourceQuotaNotFit(n1)", "namespace-quota", [MEMORY]),
        ("no available node, all node scores do not meet", "insufficient-resource", []),
        ("0/3 nodes are available: 1 NodeUnfitPod, 2 node unregistered.", "insufficient-resource", []),
        ("0/2 nodes are available: 2 node unregistered.", "resource-not-advertised", [GPU]),
        (f"0/2 nodes are available: 2 Insufficient {MEMORY}.", "resource-not-advertised", [MEMORY]),
        ("0/1 nodes are unavailable: 1 hami-vgpuDeviceSharing error.", "insufficient-resource", []),
        ("0/1 nodes are unavailable: 1 4pdvgpuDeviceSharing no enough gpu cards on node n1.",
         "request-too-large", ["volcano.sh/vgpu-number"]),
        ("0/1 nodes are unavailable: 1 GpuShare no enough gpu memory on node n1.", "insufficient-resource",
         ["volcano.sh/gpu-memory"]),
    ],
)  # fmt: skip
def test_a_message_alone_says_only_what_it_proves(message, code, resources):
    for found in (told(message), gs.parse(message)):
        cause = only_blocker(found)
        assert (cause.code, cause.resources) == (code, resources)


@pytest.mark.parametrize(
    ("path", "code", "numbers"),
    [
        (CAPTURES / "volcano/vgpu-fragmentation/cluster.yaml", "device-fragmentation", (12000, 17152, 8576)),
        (
            CAPTURES / "volcano/gpu-share-fragmentation/cluster.yaml",
            "device-fragmentation",
            (8000, 10720, 5360),
        ),
        (INCIDENTS / "hami-reranker-rollout/objects.yaml", "device-fragmentation", (12000, 19152, 10576)),
        (INCIDENTS / "volcano-vgpu-render-pod/report.txt", "request-too-large", (4, 2)),
    ],
)
def test_recorded_incidents(path, code, numbers):
    cause = only_blocker(gs.load(path))
    assert (cause.code, tuple(cause.numbers.values())) == (code, numbers)


DESCRIBED = """\
$ kubectl describe node n1
Name:               n1
Annotations:        hami.io/node-nvidia-register:
                      {register}...
Taints:             <none>
Allocatable:
  cpu:             64
  memory:          512Gi
  nvidia.com/gpu:  40
  pods:            110
Allocated resources:
  (Total limits may be over 100 percent, i.e., overcommitted.)
  Resource           Requests  Limits
  --------           --------  ------
  cpu                1 (1%)    1 (1%)
  nvidia.com/gpu     4         4
  nvidia.com/gpumem  40k       40k
$ kubectl describe pod p
Name:         p
Namespace:    ml
Node:         <none>
Status:       Pending
Containers:
  main:
    Image:  x
    Limits:
      nvidia.com/gpu:     {cards}
      nvidia.com/gpumem:  {memory}
Events:
  Type     Reason           Age  From            Message
  ----     ------           ---  ----            -------
  Warning  FilteringFailed  5s   hami-scheduler  no available node, all node scores do not meet
"""


@pytest.mark.parametrize(
    "register",
    ["GPU-1,10,16000,100,NVIDIA-T4,0,true:GPU-2,10,1", '[{"id":"GPU-1","count":10,"devmem":16000,"dev'],
)
@pytest.mark.parametrize(
    ("cards", "memory", "code"),
    [
        (5, 100, "request-too-large"),
        (1, "17k", "request-too-large"),
        (1, "8k", "device-fragmentation"),
        (4, "7k", "insufficient-resource"),
    ],
)
def test_a_described_node_gives_its_first_card_and_its_totals(register, cards, memory, code):
    cause = only_blocker(gs.parse(DESCRIBED.format(register=register, cards=cards, memory=memory)))
    assert cause.code == code
    assert cause.basis != "computed"


def kai_cluster(share):
    def fraction(name, share, group=None):
        labels = {"kai.scheduler/queue": "team"} | ({"runai-gpu-group": group} if group else {})
        return pod(
            name,
            on=group and "n1",
            labels=labels,
            annotations={"gpu-fraction": share},
            schedulerName="kai-scheduler",
        )

    free = {name: {"quota": -1, "limit": -1} for name in ("cpu", "memory", "gpu")}
    reservations = [
        pod(
            f"r{n}",
            {GPU: 1},
            on="n1",
            namespace="kai-resource-reservation",
            labels={"runai-gpu-group": group},
            annotations={"run.ai/reserve_for_gpu_index": str(n)},
        )
        for n, group in enumerate("gh")
    ]
    return scope(
        node("n1", {GPU: "3"}, {"nvidia.com/gpu.memory": "40960"}),
        obj("scheduling.run.ai/v2", "Queue", "team", spec={"resources": free}),
        *reservations,
        pod("whole", {GPU: 1}, on="n1"),
        fraction("a", "0.6", "g"),
        fraction("b", "0.7", "h"),
        fraction("p", share),
    )


def test_kai_counts_fractions_and_not_their_reservation_pods():
    assert kai_cluster("0.4").explain().verdict == "clear"
    found = kai_cluster("0.5")
    assert found.devices[["device", "used"]].values.tolist() == [["0", 0.6], ["1", 0.7], ["2", 1]]
    cause = only_blocker(found)
    assert cause.numbers == {"requested": 0.5, "free": 0.7, "largest_free": 0.4}
    assert new_request(cause) == "0.4"


def test_a_search_that_gives_up_is_no_refusal():
    held = [holder(f"h{n}", f"n1-{n}", 100 + n) for n in range(8)]
    # They fit only in threes of 7,800, 4,000 and 4,000, and the tightest fit pairs the largest first.
    slices = [{GPU: 1, MEMORY: size} for size in [7800] * 8 + [4000] * 16]
    answer = scope(hami_node(cards=8), *held, asking(*slices)).explain()
    assert answer.verdict == "undetermined"
    assert "too many ways" in str(answer)


@pytest.mark.parametrize(("second", "verdict"), [(6000, "clear"), (7000, "undetermined")])
def test_the_roles_of_one_job_cannot_both_have_the_last_room_on_a_card(second, verdict):
    roles = [
        owned_by(
            obj("batch/v1", "Job", "train"), pod(name, {GPU: 1, MEMORY: size}, schedulerName="hami-scheduler")
        )
        for name, size in (("leader", 10000), ("worker", second))
    ]
    found = scope(hami_node(cards=1), *roles).explain()
    assert found.verdict == verdict
    assert not any(verified(finding) for finding in found)
    assert any(finding.reason.rule == "roles-crowded" for finding in found) == (verdict != "clear")


@pytest.mark.parametrize(
    ("sizes", "outcome"),
    [((6000, 7000), "unknown"), ((7000, 6000), "starts"), ((3000, 3000), "starts"), ((7000, 7000), "waits")],
)
def test_containers_that_fit_only_with_foresight_are_unknown(sizes, outcome):
    new = asking({GPU: 1})
    new["spec"]["containers"] = [
        {"name": f"c{n}", "image": "i", "resources": {"limits": {GPU: 1, MEMORY: size}}}
        for n, size in enumerate(sizes)
    ]
    assert scope(hami_node(), *HALF_FULL, new).waiting["outcome"].tolist() == [outcome]


def test_an_added_node_has_the_cards_of_the_one_that_it_is_like():
    full = scope(hami_node(cards=1), holder("a", "n1-0", 16000), asking({GPU: 1, MEMORY: 8000}))
    assert (full.explain().verdict, full.what_if(add_nodes={"n1": 1}).explain().verdict) == (
        "blocked",
        "clear",
    )


def test_capacity_leaves_what_is_counted_by_card_to_the_devices():
    assert MEMORY not in set(scope(hami_node(), holder("a", "n1-0", 16000)).capacity["resource"])
