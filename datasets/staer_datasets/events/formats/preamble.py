"""What the lines above a table of events say of it."""

import re

from ...tables import fields_of
from .order import roles_of
from .stated import ANY_UNIT, size_in, unit_named

_LEAD = re.compile(r"(is|are|columns?|fields|format|layout|order):?|.*:", re.I)
_PROSE = re.compile(r"and|of|the|in", re.I)
_FILLER = re.compile(r"\b(and|coordinates?|positions?)\b", re.I)
_WORD = r"""[^\s,;|=()\[\]"']+"""


def names_in(lines: list[str], width: int) -> list[str] | None:
    """The names of `width` columns. A header counts before a comment, and all four before some."""
    best, names = (False, False), None
    for line in lines:
        text = line.lstrip("#% \t")
        fields, is_comment = fields_of(text), line.lstrip().startswith(("#", "%"))
        is_list = not any(_LEAD.fullmatch(word) or _PROSE.fullmatch(word) for word in fields)
        is_header = is_list and (
            len(fields) == width if is_comment else len(fields) >= min(width, 4)
        )
        found = fields if is_header and len(roles_of(fields)) == 4 else _listed(text, width)
        if found or (is_header and len(roles_of(fields)) >= 2):
            if (rank := (is_header and not is_comment, bool(found))) >= best:
                best, names = rank, found or fields
        elif names and len(fields) <= len(names) and (at := roles_of(names).get("t")) is not None:
            unit = unit_named("".join(fields[at : at + 1]).strip("()[]"))
            names[at] += f" ({unit})" if unit else ""  # a row of units under the names
    return names


def _listed(sentence: str, width: int) -> list[str] | None:
    """The columns that a sentence lists, such as "Each line is x, y, polarity and time in ms"."""
    sentence = re.sub(rf"\s+in\s+({ANY_UNIT})\b", r" (\1)", _FILLER.sub("", sentence), flags=re.I)
    # Brackets may explain a name, or hold the whole list.
    for pattern in (rf"{_WORD}(?:\s*[(\[][^()\[\]]*[)\]])?", _WORD):
        words = re.findall(pattern, sentence.replace(":", ": "))
        for i in range(len(words) - 3):
            starts_row = width == 4 or i == 0 or _LEAD.fullmatch(words[i - 1])
            if starts_row and len(roles_of(words[i : i + 4])) == 4:
                return words[i : i + 4] + [""] * (width - 4)
    return None


def size_above(lines: list[str]) -> tuple[int, int] | None:
    """In words, in faery's names "x@640,y@480", or as a line of two numbers."""
    text = "".join(lines)
    bare = re.search(r"\bx@(\d{1,9})\W+y@(\d{1,9})", text) or re.search(
        r"^[#% \t]*(\d{1,9})[ \t,;x×]+(\d{1,9})[ \t,;]*$", text, re.M
    )
    return size_in(text) or ((int(bare[1]), int(bare[2])) if bare else None)
