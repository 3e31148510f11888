import pytest

from forge_lcdl._util.json import canonical


@pytest.mark.parametrize("whole", [0, 40, -3, 10**16, 10**22])
def test_a_whole_float_is_its_integer(whole):
    assert canonical({"b": [float(whole)], "a": 1}) == canonical({"a": 1, "b": [whole]})


def test_text_that_looks_like_a_float_is_left_alone():
    assert canonical("40.0") != canonical("40")
