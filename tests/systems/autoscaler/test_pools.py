"""Which pods a NodePool serves."""

import pytest

from tests.support.ecosystem import GPU, codes, node, obj, pod, scope

GENERATION, PRODUCT = "karpenter.k8s.aws/instance-generation", "nvidia.com/gpu.product"


def rule(key, operator, *values):
    return {"key": key, "operator": operator, "values": list(values)}


def pool(*requirements, status=None, **spec):
    template = {"spec": {"requirements": list(requirements)}}
    return obj("karpenter.sh/v1", "NodePool", "gpu", spec={"template": template, **spec}, status=status or {})


@pytest.mark.parametrize(
    ("only_pool", "wanted", "serves"),
    [
        (pool(), rule(GENERATION, "In", "6"), True),
        (pool(), rule(PRODUCT, "In", "A100"), False),
        (pool(), rule(PRODUCT, "NotIn", "T4"), True),
        (pool(rule(PRODUCT, "Exists")), rule(PRODUCT, "In", "A100"), True),
        (pool(rule(GENERATION, "Gt", "5")), rule(GENERATION, "Lt", "6"), False),
        (pool(rule(GENERATION, "Gt", "5")), rule(GENERATION, "Lt", "7"), True),
        (
            pool(rule("kubernetes.io/arch", "In", "arm64")),
            rule("beta.kubernetes.io/arch", "In", "amd64"),
            False,
        ),
        (pool(), rule("topology.ebs.csi.aws.com/zone", "In", "us-east-1a"), True),
        (pool(replicas=2), rule(GENERATION, "Exists"), False),
        (
            pool(status={"conditions": [{"type": "Ready", "status": "False"}]}),
            rule(GENERATION, "Exists"),
            False,
        ),
    ],
)
def test_a_pod_that_no_pool_serves_is_told_so(only_pool, wanted, serves):
    required = {
        "requiredDuringSchedulingIgnoredDuringExecution": {
            "nodeSelectorTerms": [{"matchExpressions": [wanted]}]
        }
    }
    asking = pod("p", {GPU: 1}, affinity={"nodeAffinity": required})
    assert ("autoscaler-blocked" not in codes(scope(node(), only_pool, asking))) == serves


@pytest.mark.parametrize(
    ("initialized", "size", "severity"),
    [("Unknown", 8, "warning"), ("True", 8, "blocker"), ("Unknown", 1, "blocker")],
)
def test_a_full_pool_does_not_block_a_pod_that_its_starting_node_could_take(initialized, size, severity):
    full = pool(limits={GPU: "8"}, status={"resources": {GPU: "8"}})
    status = {
        "allocatable": {GPU: str(size), "cpu": "64", "memory": "256Gi"},
        "conditions": [{"type": "Initialized", "status": initialized}],
    }
    claim = obj("karpenter.sh/v1", "NodeClaim", "gpu-x", spec={}, status=status)
    claim["metadata"]["labels"] = {"karpenter.sh/nodepool": "gpu"}
    findings = scope(node(), full, claim, pod("p", {GPU: 4})).explain()
    assert [each.severity for each in findings if each.code == "autoscaler-blocked"] == [severity]
