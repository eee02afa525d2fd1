"""A long text with one odd fact in it, and a question about that fact."""

import random

FACT = "Today the keeper adopted a stray cat, and named the cat Biscuit."
QUESTION = "What did the keeper name the cat?"

WEATHER = ["Fog lay on the water", "A gale blew", "The sea was calm", "Rain fell", "The sky stayed clear"]
TIMES = ["until noon", "all morning", "through the night", "before dawn", "after sunset"]
CHORES = ["polished the lens", "mended a rope", "painted the rail", "filled the oil tank", "swept the stairs"]
SHIPS = ["A trawler", "A ferry", "A coal barge", "A yacht", "A mail boat"]
COURSES = ["north", "south", "east", "west"]


def prompt(days: int) -> str:
    """About 30 tokens a day."""
    pick = random.Random(1).choice
    entries = [
        f"Day {day}. {pick(WEATHER)} {pick(TIMES)}. The keeper {pick(CHORES)}. "
        f"{pick(SHIPS)} passed, heading {pick(COURSES)}."
        for day in range(1, days + 1)
    ]
    entries[days * 2 // 3] += f" {FACT}"
    log = "\n".join(entries)
    return f"Here is the log of a lighthouse.\n\n{log}\n\n{QUESTION}"
