"""Tasks: from a payload to messages, and from a reply to a checked output."""

from forge_lcdl.tasks.registry import register_task
from forge_lcdl.tasks.spec import TaskSpec
from forge_lcdl.tasks.task_runner import TaskRunner, run_task

__all__ = ["TaskRunner", "TaskSpec", "register_task", "run_task"]
