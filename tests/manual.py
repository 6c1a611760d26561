"""The code blocks of the README and the docs."""

import re

from harness import ROOT


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def pages_with(language):
    pages = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    return [str(page.relative_to(ROOT)) for page in pages if f"```{language}\n" in page.read_text()]
