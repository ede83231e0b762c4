"""`demur info`."""

from demur.cli import arguments, console


def info(model: arguments.ModelFile, as_json: arguments.Json = False) -> None:
    """Describe a model file."""
    from demur.storage.description import describe_file
    from demur.trust.stored import HOLDS_ROWS

    facts, columns = describe_file(model)
    console.show_facts({k: v for k, v in facts.items() if as_json or v is not None}, as_json)
    if columns and not as_json:
        console.show("\nColumns:\n" + console.aligned(columns, indent="  "))
    if "series" in facts:
        console.say("This file holds each series' name and its latest outcomes, to go on from.")
    if facts["stored_rows"]:
        noun = {"table": "rows", "image": "images", "tensor": "items"}[facts["input"]]
        console.say(HOLDS_ROWS.format(facts["stored_rows"], noun))
