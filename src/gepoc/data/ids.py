"""How people, spreadsheets and anonymisers write an id, or the lack of one."""

import re
from functools import lru_cache

MISSING = re.compile(
    r"|na|nan|nat|nd|null|nil|none|missing|empty|blank|unk|unknown|undefined|unspecified|tbd"
    r"|not(available|applicable|known|given|recorded|found)|no(id|data|value|name)"
)
ANONYMOUS = re.compile(
    r"(anon|anonym(e|ous|i[sz]ed|isiert|ise)?|anonimo|deid(entified)?|removed|redacted|dummy|default"
    r"|test|x{3,})?"
    r"(patient|subject)?(id)?"
)


def id_spelling(name: str) -> str:
    """What two spellings of one id share: spreadsheets drop leading zeros, and case varies."""
    return re.sub(r"(?<!\d)0+(?=\d)", "", name.casefold())


@lru_cache(2**12)
def is_missing(cell: str) -> bool:
    """Such as `NA`, `n/a`, `#N/A`, `-`, `?` or `unknown`."""
    return bool(MISSING.fullmatch(_letters(cell)))


def names_nobody(name: str) -> bool:
    """Also such as `ANONYMOUS`, but not `ANON017`."""
    return is_missing(name) or bool(ANONYMOUS.fullmatch(_letters(name)))


def _letters(text: str) -> str:
    return re.sub(r"[\W_]+", "", text.casefold())
