"""The README, the pages under docs/ and the benchmarks' page, and the code blocks of each release's."""

import re
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md")), CHECKOUT / "bench/README.md"]
RELEASES = sorted(page.parent for page in CHECKOUT.glob("tests/released/*/blocks.md"))
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def blocks(language, pages=PAGES):
    """Each as its page's name and its text."""
    return [
        (page.name, text)
        for page in pages
        for kind, text in FENCED.findall(page.read_text())
        if kind == language
    ]


def promised(language):
    """The text of today's blocks and of every release's, each once."""
    pages = [*PAGES, *(release / "blocks.md" for release in RELEASES)]
    return list(dict.fromkeys(text for _, text in blocks(language, pages)))
