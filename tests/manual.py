"""The manual's own lines, for tests to run."""

import re
from pathlib import Path


def code_in(page, heading, language="python"):
    """The blocks under a heading, up to the next of the second level."""
    text = (Path(__file__).parent.parent / "docs" / page).read_text(encoding="utf-8")
    section = text.split(f"\n{heading}\n")[1].split("\n## ")[0]
    return re.findall(rf"```{language}\n(.*?)```", section, re.S)
