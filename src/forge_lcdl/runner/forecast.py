"""A dry run: how many calls a live run would make, and about what they would cost."""

from collections import defaultdict
from collections.abc import Sequence

from forge_lcdl._util.text import plural
from forge_lcdl.client.dry_run import DryRunClient, Foreseen
from forge_lcdl.reports.wording import money
from forge_lcdl.runner.judge import CONTROL_COUNT
from forge_lcdl.runner.plan import Plan, Resources, Trial
from forge_lcdl.runner.refusals import check_stopping
from forge_lcdl.runner.trial_runner import TrialRunner
from forge_lcdl.suites.expect import rubrics_in
from forge_lcdl.verdicts.metrics import known_total


def forecast(plan: Plan, trials: Sequence[Trial], resources: Resources) -> list[str]:
    """Say in lines for people what a live run of these trials would spend. Raises SetupError."""
    client = resources.client
    assert isinstance(client, DryRunClient)
    check_stopping(plan.info, trials, resources.config)
    trials = [trial for trial in trials if trial.arm.asks_a_model]
    if plan.suite.target:
        return _of_users_code(plan, trials, client, resumes=resources.config.resume)

    calls = _calls_of_tasks(plan, trials, resources, client)
    lines = [f"a live run would make {_spending(calls)}"]
    by_model = defaultdict(list)
    for call in calls:
        by_model[call.model].append(call)
    if len(by_model) > 1:
        lines += [f"{model}: {_spending(its_calls)}" for model, its_calls in by_model.items()]
    if any(call.cost_usd is None for call in calls):
        lines.append("a cost needs a price, and some recorded token counts: try --live --lcdl-sample 5 first")
    if calls and plan.info.judge:
        lines.append("the judge is not asked about an output that fails otherwise, so it may take fewer")
    if calls and plan.suite.max_attempts > 1:
        lines.append("an invalid reply is asked again, so it may take more")
    if calls and resources.config.may_stop_early:
        lines.append("that is for every case, and stopping early or choosing may need far fewer")
    if calls and (resources.config.max_calls or resources.config.max_cost):
        lines.append("that is without the limit on calls or cost, at which the run would stop as incomplete")
    return lines


def _calls_of_tasks(plan: Plan, trials: Sequence[Trial], resources: Resources, client: DryRunClient) -> list[Foreseen]:
    runner = TrialRunner(plan, resources)
    calls = client.foreseen[plan.info.scope.key]
    for trial in trials:
        attempt = runner.run_in_turn(trial)
        if plan.info.judge and attempt.stop_reason:
            # The reply is not known yet, so each rubric that is left is taken to need a verdict.
            asked = len(attempt.judgement.rulings) + 1 if attempt.judgement else 0
            cost = client.typical_cost(plan.info.scope, plan.info.judge, of_judge=True)
            calls += [Foreseen(plan.info.judge, cost)] * (len(rubrics_in(plan.case(trial).expect)) - asked)
    if plan.info.judge and calls and plan.info.labels is None and not resources.config.resume:
        calls += [
            Foreseen(plan.info.judge, client.typical_cost(plan.info.scope, plan.info.judge, of_judge=True))
        ] * CONTROL_COUNT
    return calls


def _spending(calls: Sequence[Foreseen]) -> str:
    count = plural(len(calls), "call")
    if not calls:
        return count
    total = known_total([call.cost_usd for call in calls])
    if total is None:
        return f"{count}, at an unknown cost"
    return f"{count}, for about {money(total)}"


def _of_users_code(plan: Plan, trials: Sequence[Trial], client: DryRunClient, *, resumes: bool) -> list[str]:
    """Estimate from the recording alone. A target or a test is not run, since it may do anything."""
    recorded = [client.recorded_calls(plan.info.caller(trial)) for trial in trials]
    calls = [Foreseen("", reply.cost_usd) for replies in recorded for reply in replies]
    unrecorded = sum(not replies for replies in recorded)
    lines = [f"its calls cannot be known, as your code makes them; it would run {plural(len(trials), 'time')}"]
    if calls:
        lines.append(f"{len(trials) - unrecorded:,} of those are recorded, and took {_spending(calls)}")
    if calls and resumes:
        lines.append(f"resuming pays for the other {unrecorded:,}, and for each request that has changed")
    return lines
