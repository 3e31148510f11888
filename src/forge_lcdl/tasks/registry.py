"""Tasks by id and version: the catalog's, and those that users add."""

from functools import cache

from forge_lcdl._errors import SetupError
from forge_lcdl._text import quote, suggestion
from forge_lcdl.tasks.catalog import CATALOG
from forge_lcdl.tasks.spec import Task, TaskSpec, UserTask


@cache
def _tasks() -> dict[tuple[str, str], Task]:
    tasks = [make() for make in CATALOG]
    return {(task.task_id, task.version): task for task in tasks}


def register_task(spec: TaskSpec) -> None:
    """Make a task available to `run_task` and to suites. Registering an equal task again does nothing."""
    known = _tasks().setdefault((spec.task_id, spec.version), UserTask(spec))
    if not isinstance(known, UserTask) or known.spec != spec:
        raise SetupError(f"another task {quote(spec.task_id)} {spec.version} is already registered")


def find_task(task_id: str, version: str) -> Task:
    """The task with this id and version. Raises SetupError, which suggests what may have been meant."""
    task = _tasks().get((task_id, version))
    if task:
        return task
    versions = [known_version for known_id, known_version in _tasks() if known_id == task_id]
    if versions:
        raise SetupError(f"task {task_id} has no version {quote(version)} (known: {', '.join(versions)})")
    known_ids = [known_id for known_id, _ in _tasks()]
    raise SetupError(f"unknown task {quote(task_id)}{suggestion(str(task_id), known_ids)}")
