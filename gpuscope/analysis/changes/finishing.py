"""A tried fix as the user gets it: its steps whole and in order, its side effects, command and diff."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpuscope.analysis.changes import lifecycle
from gpuscope.analysis.changes.commands import command_for
from gpuscope.analysis.changes.rollouts import stand_in
from gpuscope.analysis.changes.steps import apply_steps, changes_by, in_order, made_again, target_of
from gpuscope.analysis.gates import diagnose_job
from gpuscope.core.fixes import Fix, Step
from gpuscope.core.wording import counted, listed
from gpuscope.systems.common.case import Case
from gpuscope.systems.kube.workloads.fields import number
from gpuscope.systems.kube.workloads.heads import head
from gpuscope.systems.kube.workloads.owners import owners

_JOB_FAILURES_ALLOWED = 6
#: A longer command is of no use to read or to paste.
_MOST_PODS_PATCHED = 20


def finished(case: Case, fix: Fix) -> Fix:
    def has_list(step: Step) -> bool:
        return any(isinstance(operation.get("value"), list) for operation in step.patch or ())

    steps = [least(case, step) if has_list(step) else step for step in fix.steps]
    steps += lifecycle.for_later_runs(case, steps)
    summary = ". ".join([fix.summary, *_side_effects(case, steps)])
    diff = _diff(case, steps)
    steps = in_order(case, [*steps, *_left_behind(case, steps)])
    too_long = sum(step.target.kind == "Pod" and bool(step.patch) for step in steps) > _MOST_PODS_PATCHED
    command = fix.command or (None if too_long else command_for(case, steps))
    return replace(fix, summary=summary, steps=steps, command=command, diff=diff)


def least(case: Case, step: Step) -> Step:
    """The same change, without writing a list back whole: it may have lost fields when it was read."""
    for _, changes in changes_by(case, [step]):
        return replace(step, patch=[change.operation for change in changes])
    return step


def pods_that_end(case: Case, steps: Sequence[Step]) -> int:
    """The running pods of a job that has to be created again."""
    return sum(
        pod.phase == "Running" for obj in made_again(case, steps) for pod in owners(case).pods(obj.ref)
    )


def _side_effects(case: Case, steps: Sequence[Step]) -> Iterator[str]:
    evicted = lifecycle.evicted(case, steps)
    if lost := [pod.obj.ref.path for pod in evicted if not pod.owner]:
        yield f"No controller will create {listed(lost)} again"
    owning = [pod.owner for pod in evicted if pod.owner and pod.owner.kind == "Job"]
    for job in filter(None, (case.objects.get(ref, "batch") for ref in dict.fromkeys(owning))):
        allowed = number(job.body, "spec", "backoffLimit", default=_JOB_FAILURES_ALLOWED)
        if number(job.body, "status", "failed") + owning.count(job.ref) > allowed:
            yield f"Job {job.ref.path} then fails, as it has no retries left"
    if ending := pods_that_end(case, steps):
        yield f"The job is created again, which ends {counted(ending, 'running pod')}"
    changed = [obj for obj, _ in changes_by(case, steps)]
    yield from (
        f"CronJob {obj.name} gets the same change"
        for obj in changed
        if obj.kind == "CronJob" and len(changed) > 1
    )
    for owner in dict.fromkeys(filter(None, (head(obj).owner for obj in changed if obj.kind == "Pod"))):
        if case.objects.get(owner) is None:
            yield f"Make the same change in {owner.kind} {owner.name}, which is not in the input"


def _left_behind(case: Case, steps: Sequence[Step]) -> Iterator[Step]:
    """The deletions without which Kubernetes' own controllers make no pod from the new template."""
    for workload, changes in changes_by(case, steps):
        stale = lifecycle.left_behind(case, workload, changes) if workload.group == "apps" else []
        if stale and workload.kind == "Deployment":
            staying = map(stand_in, lifecycle.stuck_pods(case, workload))
            meanwhile = apply_steps(case, [*steps, *staying], only=[workload.ref])
            if not any(
                found.gate == "admission" for found in diagnose_job(meanwhile, [workload.ref]).blockers
            ):
                continue
        deletions = (Step("delete", target) for target in stale)
        yield from (step for step in deletions if step not in steps and target_of(case, step))


def _diff(case: Case, steps: Sequence[Step]) -> str | None:
    if not steps:
        return None
    # It brings in PyYAML, which advice on a pasted event has no use for.
    from gpuscope.analysis.changes.diffs import diff_for

    return diff_for(case, steps)
