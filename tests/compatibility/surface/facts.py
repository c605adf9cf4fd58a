"""The snapshot's files, and what counts as breaking them.

A fact is a line `SUBJECT: STATEMENT`. Most are promises, which may be added and never withdrawn. One that ends in
`is required` is a demand on the caller, which may be withdrawn and never added to a subject that was recorded.
One that ends in `is anything` promises only a key, and holds whatever the type of that key is.
"""

from pathlib import Path

SNAPSHOT = Path(__file__).parents[1] / "snapshot"
_DEMAND = " is required"


def recorded(part, folder=SNAPSHOT):
    path = folder / f"{part}.txt"
    return set(path.read_text(encoding="utf-8").splitlines()) if path.exists() else set()


def subject_of(fact):
    return fact.partition(": ")[0]


def breaks(before, now):
    """One line for each way in which `now` fails a program that was written against `before`."""
    subjects = set(map(subject_of, before))
    keys = {f"{fact.rpartition(' is ')[0]} is anything" for fact in now}
    lost = [f"no longer true: {fact}" for fact in before - now - keys if not fact.endswith(_DEMAND)]
    demands = [f"newly demanded: {f}" for f in now - before if f.endswith(_DEMAND) and subject_of(f) in subjects]
    return sorted(lost + demands)


def record(part, now, *, allow_breaks=False, folder=SNAPSHOT):
    """Add the new facts, and return the breaks. With any, nothing is written unless they are allowed."""
    before = recorded(part, folder)
    found = breaks(before, now)
    if allow_breaks or not found:
        facts = now if allow_breaks else before | now
        (folder / f"{part}.txt").write_text("".join(f"{fact}\n" for fact in sorted(facts)), encoding="utf-8")
    return found
