"""A judge reads a RAG app's answers. `pytest examples/rag --live` records both, and later runs replay them."""

import handbook
import pytest


@pytest.fixture(scope="module")
def book():
    return handbook.Handbook()


@pytest.mark.lcdl_eval(dataset="questions.csv", recording="handbook.replies.jsonl", judge={"model": "gpt-4.1"})
def test_answer(question, fact, book, lcdl_case):
    passage = book.find(question)
    assert fact in passage
    answer = book.answer(question, passage)
    shown = {"question": question, "passage": passage}
    assert lcdl_case.judge(answer, "Answers the question, and says nothing that the passage does not", input=shown)
