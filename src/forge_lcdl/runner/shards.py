"""Split a suite among several machines, and join their reports into the one that a whole run would have given."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.git import uncommitted_edits
from forge_lcdl._util.json import digest
from forge_lcdl._util.text import listing
from forge_lcdl.reports.baseline import Baseline
from forge_lcdl.runner.plan import Arm, Plan, Trial
from forge_lcdl.runner.rows import case_digest
from forge_lcdl.runner.transcripts import bounded_texts
from forge_lcdl.suites.model import tags_of
from forge_lcdl.verdicts.gates import stored_gate
from forge_lcdl.verdicts.metrics import known_total
from forge_lcdl.verdicts.naming import selection_notes
from forge_lcdl.verdicts.results import ArmFacts, CaseResult, SuiteResult
from forge_lcdl.verdicts.summary import place_finder, summarize, with_places

# The other settings may differ between machines, since they change only how fast or how far a run goes.
_MUST_BE_EQUAL = (
    *("forge_lcdl_version", "live", "repeat", "sample", "seed", "swap", "step"),
    *("params", "max_attempts", "judge", "gate", "baseline_ref"),
)
# These hold an app's code and prompts. Other tracked files, such as recordings, may change as a shard runs.
_SOURCES = ("*.py", "*.txt", "*.md", "*.j2", "*.jinja*", "*.prompt*", "*.yaml", "*.yml", "*.toml")


class Shard(NamedTuple):
    """One part of a suite's selected trials.

    Attributes:
        part: Which of them it is, counted from 1.
        of: How many parts there are.
        trials: The trials of this part.
        digest: A hash of what all the parts are to ask, which is equal on every machine.
        arms: The arms of all the parts, in the order of a whole run's summary.
        cases: The number of cases in all the parts.
        selected: The number of trials in all the parts.
        is_left_out: Whether this part has nothing to ask in such a run, as an offline run has not of live cases.
    """

    part: int
    of: int
    trials: Sequence[Trial]
    digest: str
    arms: Sequence[Arm]
    cases: int
    selected: int
    is_left_out: bool = False

    def as_fact(self, rows: Sequence[int], arms: Sequence[Arm], total: int, edits: str | None) -> dict[str, Any]:
        """Describe the part for its report, with the places that its rows and arms have in the whole."""
        fact = {
            **self._asdict(),
            "rows": rows,
            "arms": list(map(self.arms.index, arms)),
            "total": total,
            "edits": edits,
        }
        del fact["trials"]
        return fact


def take_shard(plan: Plan, selected: Sequence[Trial], wanted: str) -> Shard:
    """Deal the cases out in an order that depends on their ids alone, and keep the part that `wanted` names as K/N."""
    part, of = map(int, wanted.split("/"))
    suite_id = plan.info.suite_id
    case_ids = sorted({trial.case.case_id for trial in selected}, key=lambda case_id: digest([suite_id, case_id]))
    # Each suite starts its deal at another part, so that the first machine does not get every small suite.
    own = set(case_ids[(part + int(digest(suite_id), 16)) % of :: of])
    arms = list(dict.fromkeys(trial.arm for trial in sorted(selected, key=lambda trial: trial.number)))
    cases = {(trial.case.case_id, trial.arm.variant or ""): plan.case(trial) for trial in selected}
    asked = [[*key, case_digest(cases[key]), tags_of(cases[key])] for key in sorted(cases)]
    # The suite's own files hold its prompts and checks. git may give them other line endings on another system.
    files = [*plan.suite.files[:1], *plan.suite._named_files]
    contents = [hashlib.sha256(b"\n".join(file.read_bytes().splitlines())).hexdigest() for file in files]
    whole = digest([asked, len(selected), [[str(arm.model), arm.variant] for arm in arms], contents])
    trials = [trial for trial in selected if trial.case.case_id in own]
    return Shard(part, of, trials, whole, arms, len(case_ids), len(selected))


def digest_of_edits() -> str:
    """Hash the uncommitted edits to code and prompts, which the commit does not show."""
    return hashlib.sha256(uncommitted_edits(_SOURCES)).hexdigest()


def check_parts(parts: Mapping[str, SuiteResult]) -> None:
    """Raise SetupError unless these reports of one suite, by their files' names, are all the parts of one run."""
    names_of = defaultdict(list)
    seen: dict[str, tuple[str, object]] = {}
    for name, part in parts.items():
        shard = part.facts.shard
        if not shard:
            raise SetupError(f"{name} is not the report of a shard, as a run with --lcdl-shard writes")
        if (len(shard["rows"]), len(shard["arms"])) != (len(part.case_results), len(part.facts.arms)):
            raise SetupError(f"{name} is damaged: it does not have the rows that its shard ran")
        names_of[shard["part"]].append(name)
        for what, value in _identity(part):
            first_name, first_value = seen.setdefault(what, (name, value))
            if value != first_value:
                raise SetupError(f"{first_name} and {name} are not parts of one run: they differ in {what}")
    count = _shard(part)["of"]
    for number, names in names_of.items():
        if len(names) > 1:
            raise SetupError(f"{names[0]} and {names[1]} overlap: both are shard {number}/{count} of {part.suite_id}")
    missing = [f"{number}/{count}" for number in range(1, count + 1) if number not in names_of]
    if missing:
        raise SetupError(f"{part.suite_id}: the report of the shard {listing(missing)} is missing")


def _shard(part: SuiteResult) -> Mapping[str, Any]:
    assert part.facts.shard
    return part.facts.shard


def _identity(part: SuiteResult) -> Iterator[tuple[str, object]]:
    """Name and give each thing that all parts of a run have in common, as far as this part knows it."""
    shard, settings = _shard(part), part.config_snapshot
    yield "their number of shards", shard["of"]
    if part.commit:
        yield "their commit", part.commit
    for name in _MUST_BE_EQUAL:
        yield f"the setting `{name}`", settings.get(name)
    yield "their cases, their models or the suite's file", shard["digest"]
    if part.commit:
        yield "their uncommitted edits", shard.get("edits")
    yield "the judge's labels", part.facts.human_labels
    for place, arm in zip(shard["arms"], part.facts.arms, strict=True):
        if arm.model_id:
            yield f"the name of model {place + 1}", arm.model_id
        gateway = settings.get("gateways", {}).get(arm.model_id)
        for key in ("url", "model", "params", "price") if gateway else ():
            yield f"the `{key}` of {arm.model_id}", gateway.get(key)


def merge(parts: Sequence[SuiteResult], baseline: Baseline) -> SuiteResult:
    """Join the checked parts of one suite's run, and judge the whole."""
    parts = sorted(parts, key=lambda part: _shard(part)["part"])
    first, shard = parts[0], _shard(parts[0])
    arms, rows = _arms_and_rows(parts)
    settings = {
        **first.config_snapshot,
        "models": [arm.model_id for arm in arms if arm.model_id],
        "variants": _distinct(part.config_snapshot.get("variants", ()) for part in parts),
        "gateways": {name: each for part in parts for name, each in part.config_snapshot.get("gateways", {}).items()},
    }
    skipped = sum(part.skipped for part in parts)
    of_selection = selection_notes(shard["selected"] - skipped, shard["total"], shard["cases"], settings)
    facts = replace(
        first.facts,
        arms=arms,
        has_ended=all(part.facts.has_ended for part in parts),
        has_selection=any(part.facts.has_selection for part in parts),
        no_verdict=None,
        shard=None,
        setup_notes=[*of_selection, *baseline.notes, *_distinct(part.facts.setup_notes for part in parts)],
        run_notes=_distinct(part.facts.run_notes for part in parts),
    )
    bills = [part.spent for part in parts if part.spent]
    return replace(
        first,
        **summarize(rows, facts, stored_gate(first), baseline.to_compare, baseline.of_ref)._asdict(),
        started_at_utc=min(part.started_at_utc for part in parts),
        finished_at_utc=max(part.finished_at_utc for part in parts),
        total_elapsed_seconds=max(part.total_elapsed_seconds for part in parts),
        config_snapshot=settings,
        deselected=shard["total"] - shard["selected"],
        skipped=skipped,
        spent={key: known_total([bill[key] for bill in bills]) for key in ("calls", "cost_usd")},
        case_results=rows,
        texts=bounded_texts(rows, {key: text for part in parts for key, text in part.texts.items()}),
        facts=facts,
    )


def _arms_and_rows(parts: Sequence[SuiteResult]) -> tuple[list[ArmFacts], list[CaseResult]]:
    facts_of = defaultdict(list)
    numbered = []
    for part in parts:
        shard, place_of = _shard(part), place_finder(part.facts.arms)
        for place, arm in zip(shard["arms"], part.facts.arms, strict=True):
            facts_of[place].append(arm)
        for number, row in zip(shard["rows"], part.case_results, strict=True):
            numbered.append((number, shard["arms"][place_of(row) or 0], row))
    numbered.sort(key=lambda item: item[0])
    places = sorted(facts_of)  # An arm whose cases were all skipped has no entry, so there may be gaps.
    arms = [_joined_arm(facts_of[place]) for place in places]
    return arms, with_places([(places.index(place), row) for _, place, row in numbered], arms)


def _joined_arm(parts: Sequence[ArmFacts]) -> ArmFacts:
    def first_given(name: str) -> Any:
        return next(filter(None, (getattr(arm, name) for arm in parts)), None)

    return replace(
        parts[0],
        **{name: first_given(name) for name in ("model_id", "unreplaced_fixture", "stop_reason")},
        has_fixture_reply=any(arm.has_fixture_reply for arm in parts),
        undecided=[case for arm in parts for case in arm.undecided],
        not_run=sum(arm.not_run for arm in parts),
        asked_ahead=sum(arm.asked_ahead for arm in parts),
        adaptations=_distinct(arm.adaptations for arm in parts),
    )


def _distinct(lists: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(text for texts in lists for text in texts))
