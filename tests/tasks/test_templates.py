import pytest

from forge_lcdl import SetupError
from forge_lcdl.benchmarks import BenchmarkSuite
from forge_lcdl.tasks.templates import TemplateError, render

from support import run, write

LOOPS = [
    "{% for page in pages %}{{ page }};{% endfor %}",
    "{% for page in doc.pages %}{{ page }};{% endfor %}",
    "{{ pages | join(';') }};",
    "{% for page in pages | map('trim') %}{{ page }};{% endfor %}",
]


@pytest.mark.parametrize("source", LOOPS)
def test_a_loop_takes_a_list_but_not_text(source):
    assert render(source, {"pages": ["a", "b"], "doc": {"pages": ["a", "b"]}}) == "a;b;"
    with pytest.raises(TemplateError, match='loops over the text "ab" a letter at a time'):
        render(source, {"pages": "ab", "doc": {"pages": "ab"}})


def test_letters_can_be_asked_for():
    assert render("{{ word | list | join('-') }}", {"word": "ab"}) == "a-b"


@pytest.mark.usefixtures("project")
def test_a_loop_over_a_cell_names_its_row_and_column():
    write("d.jsonl", '{"context": ["a"]}\n{"context": "a|b"}\n')
    dataset = {"path": "d.jsonl", "input": {"pages": "context"}}
    with pytest.raises(SetupError, match=r'd\.jsonl:2: column "context": .*a letter at a time'):
        run(BenchmarkSuite("s", task={"id": "t", "prompt": LOOPS[0]}, dataset=dataset))
