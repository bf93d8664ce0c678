"""Say which pools a plan has, and why."""

import os
from collections import defaultdict
from typing import Any

from jobserver.messages import printable
from jobserver.ninja.jobs import SizedEdge
from jobserver.ninja.pools.plan import NinjaPool, PoolPlan
from jobserver.units import format_count, format_size


def plan_as_json(plan: PoolPlan, cpus: int, memory: int, unpooled: int) -> dict[str, Any]:
    return {
        "cpus": cpus,
        "memory_bytes": memory,
        "budget_bytes": plan.budget_bytes,
        "worst_bytes": plan.worst_bytes,
        "other_steps": unpooled,
        "pools": [
            {
                "name": pool.name,
                "depth": pool.depth,
                "kept": pool.kept,
                "worst_bytes": pool.worst_bytes,
                "groups": _groups(pool),
            }
            for pool in plan.pools
        ],
    }


def describe(facts: dict[str, Any]) -> str:
    if not facts["pools"]:
        return (
            f"No compile or link among {format_count(facts['other_steps'], 'step')}, so no pools."
        )
    lines = [f"For {format_count(facts['cpus'], 'CPU')} and {format_size(facts['memory_bytes'])}:"]
    for pool in facts["pools"]:
        kept = " (the project's own; kept)" if pool["kept"] else ""
        depth, worst = pool["depth"] or "unlimited", format_size(pool["worst_bytes"])
        lines += ["", f"{pool['name']}{kept}: depth {depth}, at most {worst}"]
        lines += map(_describe_group, pool["groups"])
    worst, budget = format_size(facts["worst_bytes"]), format_size(facts["budget_bytes"])
    lines += ["", f"All pools together: at most {worst} of a budget of {budget}."]
    if facts["other_steps"]:
        lines.append(f"Left as they are: {format_count(facts['other_steps'], 'other step')}.")
    return "\n".join(map(printable, lines))


def why_over_budget(plan: PoolPlan) -> str:
    """An empty string if the plan fits."""
    if plan.worst_bytes <= plan.budget_bytes:
        return ""
    budget = format_size(plan.budget_bytes)
    job = max((job for pool in plan.pools for job in pool.jobs), key=lambda job: job.size)
    if job.size > plan.budget_bytes:
        fix = "lower nvcc's --threads" if job.threads > 1 else "correct its size with --size"
        return (
            f"{job.path} alone may take {format_size(job.size)} ({job.basis}), and the budget is "
            f"{budget}; give the build more memory, or {fix}"
        )
    pool = max((pool for pool in plan.pools if pool.kept), key=lambda pool: pool.worst_bytes)
    return (
        f"the project's own pool {pool.name} may take {format_size(pool.worst_bytes)}, so all "
        f"pools together exceed the budget of {budget}; lower its depth in the project"
    )


def _groups(pool: NinjaPool) -> list[dict[str, Any]]:
    alike: dict[tuple[str, str, int], list[SizedEdge]] = defaultdict(list)
    for job in pool.jobs:
        alike[job.kind.name, job.basis, job.threads].append(job)
    groups = []
    for (kind, basis, threads), jobs in alike.items():
        largest = max(jobs, key=lambda job: job.peak)
        groups.append(
            {
                "class": kind,
                "basis": basis,
                "threads": threads,
                "edges": len(jobs),
                "largest_bytes": largest.size,
                "largest": largest.path,
            }
        )
    return groups


def _describe_group(group: dict[str, Any]) -> str:
    threads = f", {group['threads']} nvcc threads" if group["threads"] > 1 else ""
    size, example = format_size(group["largest_bytes"]), os.path.basename(group["largest"])
    return (
        f"{group['edges']:>7} {group['class']:<17} up to {size:<9} "
        f"({group['basis']}{threads}), such as {example}"
    )
