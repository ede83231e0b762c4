"""`demur demo`."""

from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from demur.cli import console
from demur.cli.arguments import option, written
from demur.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

TARGET = "quality"
HELD_OUT_SHARE = 0.2
WRONG_UNITS = {
    "density": (1000, "kg/m³ for g/cm³"),
    "alcohol": (0.01, "a fraction for per cent"),
    "chlorides": (1000, "mg/l for g/l"),
    "fixed acidity": (0.1, "g/100 ml for g/l"),
}


def demo(
    output: Annotated[Path, written("The folder for the model, rows and report.")] = Path(
        "demur-demo"
    ),
    max_steps: Annotated[int | None, option("Training steps.", "N")] = None,
) -> None:
    """Train on red wines, then score other red wines, white wines and rows with a wrong unit."""
    if output.exists() and not output.is_dir():
        raise InputError(f"-o takes a folder, but {output} is a file.")
    output.mkdir(parents=True, exist_ok=True)
    console.say("Learning the quality of red wines (Cortez et al. 2009) from their chemistry.")

    import pandas as pd

    import demur
    from demur.io.tables.writing import write_table
    from demur.report.verdict import verdict

    # The table lists some wines twice, and a copy in training would flatter its held-out twin.
    listed = _wines("red")
    red = listed.drop_duplicates()
    white = _wines("white").drop_duplicates()
    held_out = red.sample(frac=HELD_OUT_SHARE, random_state=1).sort_index()
    training = red.drop(held_out.index)
    console.say(
        f"Of {len(listed):,} rows, {len(listed) - len(red):,} are copies and are dropped, "
        f"{len(held_out):,} are held out as a test, and {len(training):,} go to the fit. "
        "Training stops early if the validation error no longer falls."
    )
    for rows in (held_out, white):
        rows.index = pd.RangeIndex(2, len(rows) + 2, name="line")  # As in the files written below.
    wrong = held_out.head(len(WRONG_UNITS)).copy()
    for row, (column, (factor, _)) in zip(wrong.index, WRONG_UNITS.items(), strict=True):
        wrong.loc[row, column] = round(wrong.loc[row, column] * factor, 6)

    model = demur.EnsembleRegressor(max_steps=max_steps, random_state=0, verbose=True)
    model.fit(training.drop(columns=TARGET), training[TARGET]).save(output / "wine.demur")
    scored = {}
    for name, rows in {"red": held_out, "white": white, "wrong-unit": wrong}.items():
        scored[name] = model.assess(rows)
        write_table(rows, output / f"{name}.csv")
        write_table(pd.concat([rows, scored[name]], axis=1), output / f"{name}-scored.csv")
    outliers = {"white wines": white, "wrong units": wrong}
    result = demur.evaluate(model, held_out, held_out[TARGET], outliers=outliers)
    demur.write_report(result, output / "report.html", title="Red wine quality")

    console.show("\nRed wines that the model has not seen:")
    console.show(console.aligned(_predictions(held_out, scored["red"]), "  "))
    console.show("\nThe same wines, each with one value in a wrong unit:")
    alarms = zip(WRONG_UNITS.values(), scored["wrong-unit"]["reason"], strict=True)
    console.show(console.aligned(((unit, why or "not flagged") for (_, unit), why in alarms), "  "))
    console.show("\nOver all held-out red wines, and against white wines:")
    console.show("\n".join(f"  {finding.text}" for finding in verdict(result).findings))
    console.show(f"\nThe model and the scored rows are in {output}. Open {output / 'report.html'}")
    console.show(f"or try: demur drift {output / 'wine.demur'} {output / 'white.csv'}")


def _wines(colour: str) -> "pd.DataFrame":
    import demur

    table = resources.files("demur.cli") / "wine" / f"winequality-{colour}.csv"
    with resources.as_file(table) as path:
        return demur.read_table(path)


def _predictions(wines: "pd.DataFrame", scored: "pd.DataFrame") -> list[tuple[object, ...]]:
    rows = [
        (
            quality,
            f"{row.prediction:.1f}",
            f"{row.lower:.1f} to {row.upper:.1f}",
            "yes" if row.is_ood else "no",
        )
        for quality, row in zip(
            wines[TARGET].head(len(WRONG_UNITS)), scored.itertuples(), strict=False
        )
    ]
    return [("quality", "predicted", "90% interval", "flagged"), *rows]
