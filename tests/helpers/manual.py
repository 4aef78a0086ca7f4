"""The manual's pages and their code samples."""

import re
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def anchors(page):
    """Of its headings, as GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def program(page):
    """All the Python samples of a page, each line at the number that it has there."""
    text, lines = page.read_text(encoding="utf-8"), []
    for sample in re.finditer(r"^ *```(?:python|py)\n(.*?)^ *```$", text, re.DOTALL | re.MULTILINE):
        lines += [""] * (text.count("\n", 0, sample.start(1)) - len(lines))
        lines += textwrap.dedent(sample[1]).splitlines()
    return "\n".join(lines)
