"""Quotes overrides so that Hydra reads paths and names as the text that was typed.

Hydra would read `2024_01` as a number, `a,b` as a sweep and `[2024]` as a list. What it reads
rightly is left as it is, since a sweep's folder is named after its overrides.
"""

import os
import re
from collections.abc import Callable, Sequence

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from gepoc.config.schema import Config
from gepoc.errors import GepocError

# A sweep over these would only repeat its runs.
OUTPUTS = ("output_dir", "cache_dir", "hydra.sweep.dir", "hydra.run.dir")
INPUTS = ("data.root", "data.labels", "data.masks", "model.weights")
NAMES = (
    r"data\.(name|positive|outside_range|path_template|columns\.\w+|rename\.\w+)"
    r"|cv\.(group_by|part_column|held_out)"
)

# Any other `${` is text: only a setting or a resolver, such as `oc.env:`, can follow it.
_INTERPOLATION = rf"\$\{{\s*(\.|[\w.]+:|({'|'.join([*Config.model_fields, 'hydra'])})\s*[.\[}}])"
_HYDRAS_ESCAPE = r"\\([,()\[\]{}:= ]|\$\{)"
# Up to the next comma that is outside quotes and brackets.
_ITEM = (
    r"""\s*(?:'(?:\\.|[^'])*'|"(?:\\.|[^"])*")\s*(?=,|$)"""
    r"|(?:\{.*?\}|\[.*?\]|\(.*?\)|\\,|[^,])+"
)


def as_typed(overrides: Sequence[str], *, sweeping: bool = False) -> list[str]:
    def protected(override: str) -> str:
        if not (parts := re.fullmatch(r"(\+*)([\w.]+)=(.+)", override, re.DOTALL)):
            return override
        plus, key, value = parts.groups()
        return f"{plus}{key}={_protect(key, value, sweeping)}"

    return list(map(protected, overrides))


def quoted(text: str) -> str:
    """The value of an override that stands for exactly this text."""
    return _in_quotes(_escape(text, r"\$\{"))


def _protect(key: str, value: str, sweeping: bool) -> str:
    if key in INPUTS and value != "null" and _exists(value):
        items = _items(value)
        if sweeping and len(items) > 1 and all(map(_exists, items)):
            raise GepocError(
                f"{key}={value} names one path, and also a sweep over {len(items)}. Type "
                f'"{key}={quoted(value)}" or "{key}={",".join(map(quoted, items))}"'
            )
        return value if _reading(value) == value and "${" not in value else quoted(value)
    if key in OUTPUTS:
        return _text(value)
    if key in INPUTS or re.fullmatch(NAMES, key):
        return _sweep(value, _text) if sweeping else _text(value)
    # Without -m, these are left as sweeps for Hydra to refuse.
    if key in ("report.subgroups", "data.segments"):
        return _sweep(value, _list_of_names)
    if key == "data.rename":
        return _sweep(value, _mapping_of_names)
    return value if value[0] in "[{'\"" or _parse(value) else _in_quotes(value)


def _text(value: str) -> str:
    reading = _reading(value)
    is_written_for_hydra = isinstance(reading, QuotedString) or (
        isinstance(reading, str) and re.search(_HYDRAS_ESCAPE, value)
    )
    if value == "null" or is_written_for_hydra:
        return value
    escaped = _escape(value, rf"(?!{_INTERPOLATION})\$\{{")
    return value if reading == value == escaped else _in_quotes(escaped)


def _each(values: str, protect: Callable[[str], str]) -> str:
    items = _items(values)
    protected = list(map(protect, items))
    return values if protected == items else ",".join(protected)


def _sweep(value: str, protect: Callable[[str], str]) -> str:
    if choices := re.fullmatch(r"choice\((.*)\)", value):
        return f"choice({_each(choices[1], protect)})"
    if len(_items(value)) > 1:
        return _each(value, protect)
    parsed = _parse(value)
    return value if parsed and parsed.is_sweep_override() else protect(value)  # range(1,4)


def _list_of_names(value: str) -> str:
    names = re.fullmatch(r"\[(.*)\]", value)
    return f"[{_each(names[1], _text)}]" if names else _text(value)


def _mapping_of_names(value: str) -> str:
    pairs = re.fullmatch(r"\{(.*)\}", value)
    pair = r"""([^,:]+):(\s*'[^']*'|\s*"[^"]*"|[^,]+)"""
    return "{" + re.sub(pair, _pair, pairs[1]) + "}" if pairs else value


def _pair(pair: re.Match[str]) -> str:
    label, name = pair[1].strip(), pair[2].strip()
    if "_" in label and isinstance(_reading(label), int | float):
        # Hydra has no quotes for the keys of a mapping.
        raise GepocError(
            f"data.rename: {label} would be read as a number. "
            f'Write "{label}": {name} under rename in a config file, and give its --config-dir'
        )
    return pair[0] if _text(name) == name else f"{pair[1]}:{_text(name)}"


def _items(values: str) -> list[str]:
    return [item.strip() for item in re.findall(_ITEM, values)]


def _exists(path: str) -> bool:
    return os.path.lexists(os.path.expanduser(path))  # noqa: PTH111 (Path's may raise)


def _parse(value: str) -> Override | None:
    try:
        return OverridesParser.create().parse_override(f"key={value}")
    except HydraException:
        return None


def _reading(value: str) -> object:
    """What Hydra makes of it, with its quotes; None if that is no single value."""
    parsed = _parse(value)
    return parsed._value if parsed and not parsed.is_sweep_override() else None


def _escape(text: str, opening: str) -> str:
    """OmegaConf takes `\\${` for text, and halves the backslashes before it."""
    return re.sub(rf"(\\*)({opening})", r"\1\1\\\2", text)


def _in_quotes(value: str) -> str:
    return QuotedString(value, Quote.single).with_quotes()
