"""Whatever is recorded replays the same, and a merge means the same in either order."""

from itertools import pairwise

from hypothesis import example, given, settings
from hypothesis import strategies as st

from recorded_apps import FILE, app_run, ask, outputs, post, stream, user
from support import Http, answer, in_turn, write

# These are texts that a recording gives a meaning to, or that break a line or a frame.
AWKWARD = [
    "\n\n",
    "\r",
    "\u2028",
    "\x85",
    "\0",
    "\\u0041",
    '"',
    "😀",
    "data: ",
    '{"suite": ',
    '"shared": "a"',
    "$piece",
]
MARKS = ["[as requested]", "[redacted:0:5]", "[redacted]", "<uuid 0>", "<volatile>"]
TEXTS = st.lists(st.text(max_size=6) | st.sampled_from(AWKWARD + MARKS), max_size=5).map("".join)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXTS,
    lambda values: st.lists(values, max_size=3) | st.dictionaries(TEXTS, values, max_size=3),
    max_leaves=6,
)


def assert_replays(gateway, response, send):
    """Give what the app got live, once a replay has given it the same."""
    got = []
    FILE.unlink(missing_ok=True)
    gateway.respond = in_turn(response)
    recorded, replayed = (app_run(lambda case: got.append(send()), live=is_live)[0] for is_live in (True, False))
    assert got[1] == got[0]
    assert (replayed.source, replayed.outcome) == ("replay", recorded.outcome)
    return got[0]


@settings(max_examples=30)
@given(prompt=TEXTS, text=TEXTS, extra=VALUES)
@example(prompt="", text="[redacted:0:5]", extra="[as requested]")
@example(prompt="", text="cut at \ud83d", extra={"\ud83d": 1})
def test_a_whole_reply_replays_the_same(gateway, prompt, text, extra):
    body = {**answer(text).body, "model": "served", "metadata": extra}
    got = assert_replays(
        gateway, Http(200, body), lambda: post("chat/completions", messages=user(prompt), metadata="m")
    )
    assert got == body


@settings(max_examples=30)
@given(text=TEXTS, cuts=st.lists(st.integers(0, 40), max_size=8), ensure_ascii=st.booleans())
def test_a_stream_that_is_cut_anywhere_replays_the_same(gateway, text, cuts, ensure_ascii):
    pieces = [text[start:end] for start, end in pairwise([0, *sorted(cuts), None])]
    response = stream(pieces, ensure_ascii)
    events = assert_replays(gateway, response, lambda: post("chat/completions", messages=user("a"), stream=True))
    assert [event["choices"][0]["delta"]["content"] for event in events[:-1]] == pieces


def test_a_stream_that_is_cut_within_a_surrogate_pair_replays_its_text(gateway):
    def send():
        return ask("a", stream=True).encode("utf-16", "surrogatepass").decode("utf-16")

    assert assert_replays(gateway, stream(["a\ud83d", "\ude00b", "c"]), send) == "a😀bc"


BRANCH = st.dictionaries(st.sampled_from("abc"), st.tuples(st.sampled_from("xy"), st.sampled_from("xy")), min_size=1)


@settings(max_examples=10)
@given(ours=BRANCH, theirs=BRANCH, random=st.randoms(use_true_random=False))
def test_a_merge_in_any_order_gives_the_newer_recording_of_each_case(gateway, ours, theirs, random):
    def work(case):
        first = ask(case)
        return [first, ask(case, first)]

    def lines_of(branch):
        FILE.unlink(missing_ok=True)
        gateway.respond = in_turn(*(answer(text) for texts in branch.values() for text in texts))
        app_run(work, branch, live=True)
        return FILE.read_text().splitlines(keepends=True)

    older, newer = lines_of(ours), lines_of(theirs)
    wanted = ours | theirs
    shuffled = older[1:] + newer
    random.shuffle(shuffled)
    tidied = set()
    for lines in (older + newer, newer + older, older[:1] + shuffled):
        write(FILE, "".join(lines))
        assert outputs(app_run(work, wanted, prune=True)) == [list(texts) for texts in wanted.values()]
        tidied.add(FILE.read_text())
    assert len(tidied) == 1
