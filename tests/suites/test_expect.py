import pytest
from hypothesis import given
from hypothesis import strategies as st

from forge_lcdl._util.schema import Shape
from forge_lcdl.suites.case_validation import expectation_problems
from forge_lcdl.suites.expect import differences, matches

scalars = st.none() | st.booleans() | st.integers(-5, 5) | st.floats(allow_nan=False) | st.text(max_size=3)
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text("ab", max_size=2), inner)
)


@pytest.mark.parametrize(
    ("expected", "fits", "misfits"),
    [
        (40, [40, 40.0], ["40", 140, [40]]),
        (True, [True], [1, "true"]),
        (0, [0, -0.0], [False, None, ""]),
        (None, [None], [False, 0, "", "null"]),
        ({"a": None}, [{"a": None, "b": 1}], [{}, {"a": 0}, None]),
        ([1, {"a": 1}], [[1, {"a": 1, "b": 2}]], [[{"a": 1}, 1], [1], [True, {"a": 1}]]),
        ({"$one_of": [1, {"$regex": "^x"}]}, [1.0, "xy"], [True, "yx"]),
        ({"$contains": "b"}, ["abc", ["a", "b"]], [["abc"], {"b": 1}, 5]),
        ({"$contains": 1}, [[1]], [[True], "1"]),
        ({"$ignore_case": "Straße"}, ["STRASSE"], ["Strasse 1", None]),
        ({"$unordered": [{"$min": 1}, 1]}, [[1, 2], [2, 1]], [[2, 2], [1], [1, 1, 1]]),
        ({"$min": 0, "$max": 1}, [0, 1, 0.5], [True, 1.1, "0"]),
        ({"$approx": 1, "$tolerance": 0.1}, [1.1, 0.9], [1.11, True]),
        ({"$approx": 0.3}, [0.1 + 0.2], [0.31]),
    ],
)
def test_what_matches(expected, fits, misfits):
    for got in fits:
        assert matches(expected, got)
    for got in misfits:
        assert not matches(expected, got)


def test_a_difference_names_its_path():
    assert list(differences({"items": [{"n": 1}], "x": 2}, {"items": [{"n": "1"}]})) == [
        'items[0].n: expected 1, got "1"',
        "x: expected 2, but it is missing",
    ]


@pytest.mark.parametrize(
    ("expected", "words"),
    [
        ({"$oneof": [1]}, 'did you mean "$one_of"'),
        ({"$min": 1, "a": 2}, "unknown matcher"),
        ({"$min": "1"}, "$min takes a number"),
        ({"$regex": "("}, "not valid"),
        ({"$tolerance": 1}, "goes with $approx"),
        ({"$one_of": []}, "must not be empty"),
        ({"a": [{"$contains": {"$max": None}}]}, "$max takes"),
    ],
)
def test_a_malformed_matcher_is_a_mistake(expected, words):
    assert words in str(next(expectation_problems(expected, Shape.of({}))))


def test_an_expectation_is_checked_through_refs_and_unions():
    schema = {
        "properties": {"size": {"anyOf": [{"$ref": "#/$defs/size"}, {"type": "null"}]}, "next": {"$ref": "#"}},
        "$defs": {"size": {"enum": ["S", "M"]}},
    }
    assert list(expectation_problems({"size": None, "next": {"size": "S"}}, Shape.of(schema))) == []
    assert [problem.path for problem in expectation_problems({"next": {"size": "XL"}}, Shape.of(schema))] == [
        ("next", "size")
    ]


@given(values)
def test_a_value_matches_itself_whatever_is_added_beside_it(value):
    assert matches({"v": value}, {"v": value, "more": 1})
    assert not matches([value], [value, value])


@given(st.lists(values, max_size=5), st.data())
def test_unordered_matches_every_order(items, data):
    assert matches({"$unordered": items}, data.draw(st.permutations(items)))


@given(scalars, scalars)
def test_scalars_match_only_their_equal_of_the_same_kind(first, second):
    assert matches(first, second) == (first == second and isinstance(first, bool) == isinstance(second, bool))


@pytest.mark.parametrize(("written", "given"), [("caf\xe9", "cafe\u0301"), ("cafe\u0301", "caf\xe9")])
class TestAccents:
    def test_equal_text(self, written, given):
        assert matches({written: written}, {given: given})

    @pytest.mark.parametrize("name", ["$contains", "$regex", "$ignore_case"])
    def test_text_matchers(self, written, given, name):
        assert matches({name: written}, given)

    def test_list_matchers(self, written, given):
        assert matches({"$unordered": [{"$one_of": [written]}], "$contains": written}, [given])

    def test_a_bare_letter_is_another_letter(self, written, given):
        assert not matches({"$contains": "cafe"}, given)

    def test_an_offered_label(self, written, given):
        assert list(expectation_problems(written, Shape.of({"enum": [given]}))) == []


@pytest.mark.parametrize(
    ("expected", "got", "holds"),
    [
        ({"$not": {"$contains": "refund"}}, "Sorry.", True),
        ({"$not": {"$contains": "refund"}}, "A refund.", False),
        ({"$not": {"$contains": "refund"}}, None, False),
        ({"$not": {"$contains": "refund"}}, 7, False),
        ({"$not": {"$min": 3}}, "2", False),
        ({"$not": "spam"}, ["ham"], False),
        ({"$not": {"label": "spam"}}, {}, False),
        ({"label": {"$not": "spam"}}, {}, False),
        ({"$not": None}, "", True),
        ({"$max_length": 2}, "e\u0301a", True),
        ({"$max_length": 2}, "abc", False),
        ({"$max_length": 2}, 10, False),
        ({"$contains": {"$ignore_case": "SORRY"}}, "So sorry.", True),
        ({"$contains": {"$ignore_case": "SORRY"}}, "No.", False),
    ],
)
def test_matchers_of_free_text(expected, got, holds):
    assert matches(expected, got) is holds
