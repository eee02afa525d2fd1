"""The README and the pages under docs/."""

import re
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def blocks(language):
    """Each as its page's name and its text."""
    return [
        (page.name, text)
        for page in PAGES
        for kind, text in FENCED.findall(page.read_text())
        if kind == language
    ]
