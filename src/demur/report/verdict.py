"""An evaluation in plain words."""

from typing import Literal, NamedTuple

from demur.analysis.evaluation import Evaluation
from demur.notes import per_cent
from demur.trust.metrics import most_by_chance

MIN_ROWS = 30
"""With fewer, chance excuses almost anything."""

NOTABLE_GAIN = 0.05


class Finding(NamedTuple):
    mood: Literal["good", "fair", "bad"]
    text: str


class Verdict(NamedTuple):
    headline: str
    findings: list[Finding]


def verdict(evaluation: Evaluation) -> Verdict:
    checks = {
        "it predicts little better than a constant guess": _skill(evaluation),
        "its coverage falls short": _coverage(evaluation),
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
    elif evaluation["rows"] < MIN_ROWS:
        headline = "There are too few rows here to judge the model by."
    elif "coverage" not in evaluation:
        headline = "The alarms keep their promise. Without targets, predictions were not checked."
    else:
        headline = "The model keeps its promises on this data."
    return Verdict(headline, findings + detections)


def _skill(evaluation: Evaluation) -> Finding | None:
    if evaluation.rows is None:
        return None
    error, baseline, text = evaluation.task.skill(evaluation)
    if baseline == 0:
        return Finding("fair", text)
    return Finding("good" if error < (1 - NOTABLE_GAIN) * baseline else "bad", text)


def _coverage(evaluation: Evaluation) -> Finding | None:
    if "coverage" not in evaluation:
        return None
    asked, reached = evaluation["asked_coverage"], evaluation["coverage"]
    text = (
        f"Its {per_cent(asked)} {evaluation.task.wording.sets} hold the "
        f"true answer {per_cent(reached)} of the time"
    )
    return _promise(evaluation, text, 1 - reached, 1 - asked, "labelled_rows", "short by more")


def _false_alarms(evaluation: Evaluation) -> Finding | None:
    if "false_alarm_rate" not in evaluation:
        return None
    asked, reached = evaluation["asked_false_alarm_rate"], evaluation["false_alarm_rate"]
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
    n_rows, n_calibration = int(evaluation[count]), evaluation.facts["calibration_rows"]
    if failed <= most_by_chance(allowed, n_rows, n_calibration) + 1e-9:
        return Finding("good", f"{text}; the gap is within chance.")
    return Finding("bad", f"{text}: {excess} than chance explains. The data may have changed.")


def _detection(evaluation: Evaluation, name: str) -> Finding:
    figures, count = evaluation.detection(name), len(evaluation.outliers[name].scores)
    subject = f"{count:,} outliers" + ("" if name == "outliers" else f" in “{name}”")
    auroc = f"AUROC {figures['auroc']:.3f}"
    if "detected" not in figures:
        return Finding("fair", f"Its score separates the {subject} with an {auroc}.")
    caught = figures["detected"]
    text = f"It catches {per_cent(caught)} of the {subject} ({auroc})."
    return Finding("good" if caught >= 0.8 else "fair" if caught >= 0.5 else "bad", text)
