"""Run tasks: turn a payload into messages, and a model's reply into a checked output."""

from forge_lcdl.tasks.catalog import register_task
from forge_lcdl.tasks.run import TaskRunner, run_task
from forge_lcdl.tasks.spec import TaskSpec

__all__ = ["TaskRunner", "TaskSpec", "register_task", "run_task"]
