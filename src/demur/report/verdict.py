"""An evaluation in plain words. Every check that fails names the next step."""

from typing import Literal, NamedTuple

from scipy.stats import binom

from demur.analysis.evaluation import Evaluation
from demur.analysis.forecasts import NAIVE
from demur.analysis.slices import is_far_off
from demur.report.tasks import WORDING, skill
from demur.tasks.target import NOVELTY
from demur.trust.metrics import chance_of_failures
from demur.wording import per_cent, shortened

MIN_ROWS = 30
"""With fewer, chance excuses almost anything."""

NOTABLE_GAIN = 0.05
UNLIKELY = 0.01

RENEW = {
    "time": "Feed outcomes back with `demur update`, which follows drift.",
    "groups": "Run `demur calibrate` on more groups, or fit on more.",
    "": "Run `demur calibrate` on rows like these. If they are later than the training rows, or "
    "from other groups, fit with --time or --group.",
}


class Slicing(NamedTuple):
    plural: str
    step: str


SLICINGS = {
    "class": Slicing("classes", "Ask for --per-class (in Python: per_class=True)."),
    "group": Slicing(
        "groups",
        "The promise is an average over groups. Have a person check the first rows of a new group, "
        "or fit on more groups.",
    ),
    "series": Slicing(
        "series", "Feed outcomes back with `demur update`, which widens a series that is missed."
    ),
    "horizon": Slicing(
        "horizons", "Feed outcomes back with `demur update`, which widens a horizon that is missed."
    ),
    "period": Slicing("periods", "Fit with --time, and feed outcomes back with `demur update`."),
}


class Finding(NamedTuple):
    mood: Literal["good", "fair", "bad"]
    text: str


class Verdict(NamedTuple):
    headline: str
    findings: list[Finding]


def verdict(evaluation: Evaluation) -> Verdict:
    checks = {
        **{
            f"it predicts{f' “{name}”' if name else ''} little better than a constant guess": (
                _skill(evaluation, name)
            )
            for name in evaluation.facts.get("targets") or [None]
        },
        "it forecasts worse than the last value": _against_naive(evaluation),
        "its coverage falls short": _coverage(evaluation),
        **{
            f"some {s.plural} are covered far less than asked": _slices(evaluation, by)
            for by, s in SLICINGS.items()
        },
        "it decides wrongly more often than it should": _decisions(evaluation),
        "it flags more than it should of ordinary data": _false_alarms(evaluation),
    }
    findings = [finding for finding in checks.values() if finding]
    detections = [_detection(evaluation, name) for name in evaluation.outliers]
    troubles = [trouble for trouble, finding in checks.items() if finding and finding.mood == "bad"]
    if any(finding.mood == "bad" for finding in detections):
        troubles.append("it misses most outliers of some kind")
    if troubles:
        headline = f"Take care with this model: {'; '.join(troubles)}."
    elif "false_alarm_rate" not in evaluation:
        headline = "This model has not been calibrated, so it makes no promises to check."
    elif evaluation.get("labelled_rows", evaluation["rows"]) < MIN_ROWS:
        headline = "There are too few rows here to judge the model by."
    elif evaluation.task == NOVELTY:
        headline = "The alarms keep their promise on this data."
    elif "coverage" not in evaluation:
        headline = "The alarms keep their promise. Without targets, predictions were not checked."
    else:
        headline = "The model keeps its promises on this data."
    return Verdict(headline, findings + detections)


def _skill(evaluation: Evaluation, target: str | None) -> Finding | None:
    # To beat one constant for all series is no skill.
    if evaluation.rows is None or evaluation.forecasts is not None:
        return None
    error, baseline, text = skill(evaluation, target)
    if baseline == 0:
        return Finding("fair", text)
    if error < (1 - NOTABLE_GAIN) * baseline:
        return Finding("good", text)
    return Finding("bad", f"{text} {WORDING[evaluation.task].remedy}")


def _against_naive(evaluation: Evaluation) -> Finding | None:
    if "scaled_error" not in evaluation:
        return None
    error = evaluation["scaled_error"]
    naive = {words: evaluation[f"{name}_error"] for name, words in NAIVE.items()}
    others = ", and ".join(f"{words} {value:.2f}" for words, value in naive.items())
    text = f"Its forecasts are off by {error:.2f} of a series' spread on average; {others}."
    if error > evaluation["last_value_error"]:
        return Finding("bad", f"{text} The series may have changed: fit again on the latest rows.")
    return Finding("good" if error <= min(naive.values()) else "fair", text)


def _coverage(evaluation: Evaluation) -> Finding | None:
    if "coverage" not in evaluation:
        return None
    asked = evaluation["asked_coverage"]
    reached = evaluation["coverage"]
    text = (
        f"Its {per_cent(asked)} {WORDING[evaluation.task].sets} hold the "
        f"true answer {per_cent(reached)} of the time"
    )
    return _promise(evaluation, text, 1 - reached, 1 - asked, "labelled_rows", "short by more")


def _slices(evaluation: Evaluation, by: str) -> Finding | None:
    if evaluation.slices is None or len(own := evaluation.slices.query("by == @by")) < 2:
        return None
    (plural, step) = SLICINGS[by]
    far_off = own[own["far_off"]]
    worst = (own if far_off.empty else far_off).nsmallest(1, "coverage").iloc[0]
    name = f"from {worst['name']}" if by == "period" else f"“{shortened(worst['name'])}”"
    reached = f"{per_cent(worst['coverage'])} of {worst['rows']:,} rows"
    text = f"The {by} {name} is covered least: {reached}."
    if far_off.empty:
        is_low = is_far_off(1 - worst["coverage"], 1 - evaluation["asked_coverage"])
        return Finding("fair", f"{text} So few cannot tell.") if is_low else Finding("good", text)
    structure = evaluation.facts["structure"]
    if (by == "class" and evaluation.facts["per_class"]) or (by, structure) == ("period", "time"):
        step = RENEW[structure]
    return Finding("bad", f"{text} Far off are {len(far_off):,} of {len(own):,} {plural}. {step}")


def _decisions(evaluation: Evaluation) -> Finding | None:
    if "decided" not in evaluation:
        return None
    share = evaluation["decided"]
    allowed = evaluation["asked_max_error"]
    if not share:
        text = f"It decides no row at an error of {per_cent(allowed)}."
        return Finding("fair", f"{text} Allow more errors, or run `demur calibrate` on more rows.")
    wrong = evaluation["decided_error"]
    count = round(share * evaluation["labelled_rows"])
    text = (
        f"It decides {per_cent(share)} of the rows, and is wrong for {per_cent(wrong)} of those, "
        f"where {per_cent(allowed)} is allowed"
    )
    if binom.sf(round(wrong * count) - 1, count, allowed) > UNLIKELY:
        return Finding(
            "good", f"{text}." if wrong <= allowed else f"{text}; the gap is within chance."
        )
    return Finding(
        "bad", f"{text}: more than chance explains. {RENEW[evaluation.facts['structure']]}"
    )


def _false_alarms(evaluation: Evaluation) -> Finding | None:
    if "false_alarm_rate" not in evaluation:
        return None
    asked = evaluation["asked_false_alarm_rate"]
    reached = evaluation["false_alarm_rate"]
    text = (
        f"It flags {per_cent(reached)} of these {evaluation['rows']:,} inputs, where "
        f"{per_cent(asked)} is allowed"
    )
    return _promise(evaluation, text, reached, asked, "rows", "more")


def _promise(
    evaluation: Evaluation, text: str, failed: float, allowed: float, count: str, excess: str
) -> Finding:
    if failed <= allowed + 1e-9:
        return Finding("good", f"{text}.")
    facts = evaluation.facts
    step = RENEW[evaluation.facts["structure"]]
    if chance_of_failures(failed, allowed, *facts[f"effective_{count}"]) <= UNLIKELY:
        return Finding(
            "bad", f"{text}: {excess} than chance explains. The data may have changed. {step}"
        )
    # Chance excuses much where rows depend on one another, but a large gap is still no comfort.
    as_independent = chance_of_failures(
        failed, allowed, evaluation[count], facts["calibration_rows"]
    )
    if is_far_off(failed, allowed) and as_independent <= UNLIKELY:
        return Finding("bad", f"{text}. {step}")
    return Finding("good", f"{text}; the gap is within chance.")


def _detection(evaluation: Evaluation, name: str) -> Finding:
    figures = evaluation.detection(name)
    count = len(evaluation.outliers[name].scores)
    subject = f"{count:,} outliers" + ("" if name == "outliers" else f" in “{name}”")
    auroc = f"AUROC {figures['auroc']:.3f}"
    if "detected" not in figures:
        return Finding("fair", f"Its score separates the {subject} with an {auroc}.")
    caught = figures["detected"]
    text = f"It catches {per_cent(caught)} of the {subject} ({auroc})."
    if caught < 0.5:
        return Finding(
            "bad",
            f"{text} Raise --false-alarm-rate, or add columns or examples that tell them apart.",
        )
    return Finding("good" if caught >= 0.8 else "fair", text)
