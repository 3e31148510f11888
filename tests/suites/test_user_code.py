import importlib
import sys

import pytest

from forge_lcdl import SetupError
from forge_lcdl.suites import user_code
from forge_lcdl.suites.user_code import check_late_imports, import_function

from support import write

OWN = "def run(): return 'NAME'"
RULES = "WHO = 'NAME'"
EARLY = "import rules\ndef run(): return rules.WHO"
LATE = "def run():\n    import rules\n    return rules.WHO"


@pytest.fixture(autouse=True)
def fresh(project, monkeypatch):
    monkeypatch.setattr(user_code, "_loaded", {})
    monkeypatch.setattr(user_code, "_replaceable", set())
    monkeypatch.setattr(user_code, "_added_folders", set())


def make(name, files):
    for path, text in {"pyproject.toml": "", "evals/keep": "", **files}.items():
        file = write(f"{name}/{path}", text.replace("NAME", name))
    return file.resolve().parents[path.count("/")] / "evals"


@pytest.mark.parametrize(
    ("reference", "files"),
    [
        ("checks:run", {"evals/checks.py": OWN}),
        ("checks:run", {"evals/checks.py": "def run():\n    import json\n    return 'NAME'"}),
        ("app.core:run", {"app/__init__.py": "", "app/core.py": OWN}),
        ("app.core:run", {"app/core.py": OWN}),
        ("app.core:run", {"evals/app/core.py": OWN}),
        ("checks:run", {"evals/checks.py": EARLY, "evals/rules.py": RULES}),
        ("checks:run", {"evals/checks.py": EARLY, "rules.py": RULES}),
        ("checks:run", {"evals/checks.py": "from app import core\nrun = core.run", "app/core.py": OWN}),
    ],
)
def test_each_suite_gets_its_own_module(reference, files):
    folders = [make(name, files) for name in "aba"]
    functions = [import_function(reference, folder) for folder in folders]
    assert [function() for function in functions] == ["a", "b", "a"]


@pytest.mark.parametrize(
    "body", [LATE, "import importlib\ndef run(): return importlib.import_module('rules').WHO"], ids=["import", "call"]
)
def test_a_clash_over_a_late_import_is_refused(body):
    files = {"evals/checks.py": body, "evals/rules.py": RULES}
    import_function("checks:run", make("a", files))
    with pytest.raises(SetupError, match="the module rules could be"):
        import_function("checks:run", make("b", files))


def test_a_late_import_of_one_shared_module_is_allowed():
    write("rules.py", "WHO = 'shared'")
    functions = [import_function("checks:run", make(name, {"evals/checks.py": LATE})) for name in "ab"]
    assert [function() for function in functions] == ["shared", "shared"]


def test_a_late_import_that_collection_has_hidden_is_refused():
    import_function("checks:run", make("a", {"evals/checks.py": LATE, "evals/rules.py": RULES}))
    sys.path.insert(0, str(make("b", {"evals/rules.py": RULES})))
    with pytest.raises(SetupError, match="the module rules could be"):
        check_late_imports()


def test_a_module_that_a_conftest_took_from_another_project_is_refused():
    sys.path.insert(0, str(make("a", {"rules.py": RULES}).parent))
    importlib.import_module("rules")
    with pytest.raises(SetupError, match="already imported"):
        import_function("checks:run", make("b", {"evals/checks.py": EARLY, "rules.py": RULES}))


def test_a_shared_module_cannot_import_each_suites_own():
    write("common.py", EARLY)
    import_function("common:run", make("a", {"evals/rules.py": RULES}))
    with pytest.raises(SetupError, match="the module rules could be"):
        import_function("common:run", make("b", {"evals/rules.py": RULES}))


def test_a_namespace_package_that_another_projects_package_hides_is_refused():
    import_function("app.core:run", make("a", {"app/__init__.py": "", "app/core.py": OWN}))
    with pytest.raises(SetupError, match=r"the module app\.core could be"):
        import_function("app.core:run", make("b", {"app/core.py": OWN}))


def test_a_missing_module_is_not_borrowed_from_another_suite():
    import_function("checks:run", make("a", {"evals/checks.py": OWN}))
    with pytest.raises(SetupError, match="is another suite's"):
        import_function("checks:run", make("b", {}))


def test_a_file_named_like_a_library_is_no_clash():
    files = {"evals/checks.py": f"import json, yaml\n{OWN}", "json.py": "", "yaml.py": ""}
    assert import_function("checks:run", make("a", files))() == "a"


def test_a_refused_suite_leaves_the_first_its_own_module():
    files = {"evals/checks.py": LATE, "evals/rules.py": RULES}
    first = import_function("checks:run", make("a", files))
    with pytest.raises(SetupError):
        import_function("checks:run", make("b", files))
    assert first() == "a"
