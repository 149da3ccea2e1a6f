"""Joining the other processes of a sweep: those that Slurm started, or those at a coordinator."""

import os
from collections.abc import Mapping

import jax


def join(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    if coordinator or int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        # That service takes SIGTERM for itself, so `scancel` would not end the process.
        jax.config.update("jax_enable_preemption_service", False)
        jax.distributed.initialize(coordinator, processes, process_id, own_cards(os.environ))


def own_cards(environment: Mapping[str, str]) -> list[int] | None:
    """A Slurm task's share of the cards that it sees, or None to leave the choice to JAX.

    JAX would take only the card numbered `SLURM_LOCALID`: one of a node's eight for a lone task,
    and one that does not exist for a task that Slurm has bound to a single card.
    """
    visible = environment.get("CUDA_VISIBLE_DEVICES", "")
    if "SLURM_LOCALID" not in environment or "JAX_LOCAL_DEVICE_IDS" in environment or not visible:
        return None
    cards = list(range(len(visible.split(","))))
    on_node = int(environment.get("SLURM_GPUS_ON_NODE", len(cards)))
    if len(cards) < on_node or "SLURM_GPUS_PER_TASK" in environment:
        return cards
    task, tasks = int(environment["SLURM_LOCALID"]), _tasks_on_node(environment)
    return cards[task::tasks] or [task % len(cards)]


def _tasks_on_node(environment: Mapping[str, str]) -> int:
    """Slurm writes "2(x3),1" for three nodes with two tasks, and then one with one."""
    counts = []
    for entry in environment.get("SLURM_STEP_TASKS_PER_NODE", "1").split(","):
        tasks, _, nodes = entry.rstrip(")").partition("(x")
        counts += [int(tasks)] * int(nodes or 1)
    return counts[min(int(environment.get("SLURM_NODEID", 0)), len(counts) - 1)]
