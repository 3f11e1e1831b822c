"""Reads whatever a person types for a device."""

import re
from functools import lru_cache

from matrixcore._errors import InvalidValue, did_you_mean, shown
from matrixcore._table._architectures import architectures_in
from matrixcore._table._names import name_key
from matrixcore._table._products import Product, product_typed, products_in
from matrixcore._table._rows import Rows, current_rows

_SM = re.compile(r"(?:sm|compute)[_ -]?([1-9][0-9]{1,3})[af]?")
_CAPABILITY = re.compile(r"(?:(?:sm|cc)[_ -]?)?\(?([1-9][0-9]?)(?:\.|, ?)([0-9])\)?[af]?")
_BARE_NUMBER = re.compile(r"([0-9]{2,3})[af]?")
_GFX = re.compile(r"(gfx[1-9][0-9]{1,2}[0-9a-f])(?::[a-z]+[+-])*")
_MOST_SUGGESTIONS = 6


def describe(text: str) -> tuple[str, Product | None]:
    """The canonical architecture name, and the product if one is named.

    A well-formed architecture that the table lacks keeps its name, so callers can say "unknown".
    """
    rows = current_rows()
    if (found := resolve(rows, text)) is None:
        raise InvalidValue(_refusal(rows, text))
    return found


@lru_cache(maxsize=256)
def resolve(rows: Rows, text: str) -> tuple[str, Product | None] | None:
    if (name := _architecture_name(rows, text.strip().casefold())) is not None:
        return name, None
    product = product_typed(rows, text)
    return None if product is None else (product.arch, product)


def _architecture_name(rows: Rows, text: str) -> str | None:
    known = _architecture_keys(rows)
    if match := _SM.fullmatch(text) or _CAPABILITY.fullmatch(text):
        name = "sm_" + "".join(match.groups())
    elif match := _GFX.fullmatch(text):
        name = match[1]
    elif match := _BARE_NUMBER.fullmatch(text):
        # Unless the table has it, this is as likely a device index or a gfx number.
        return known.get(f"sm{match[1]}")
    else:
        return known.get(name_key(text)[0])
    return known.get(name_key(name)[0], name)


@lru_cache(maxsize=4)
def _architecture_keys(rows: Rows) -> dict[str, str]:
    """A generation means its first architecture, which is the usual one."""
    keys: dict[str, str] = {}
    for arch in architectures_in(rows).values():
        for name in (arch.name, *arch.aliases, arch.generation):
            keys.setdefault(name_key(name)[0], arch.name)
    keys.pop("", None)
    return keys


def _refusal(rows: Rows, text: str) -> str:
    names = [product.short_name for product in products_in(rows)]
    for arch in architectures_in(rows).values():
        names += [arch.name, arch.generation]
    typed = _parts(text)
    fuller = [name for name in dict.fromkeys(names) if typed and typed <= _parts(name)]
    if any(part.isdigit() for part in typed) and fuller:
        choices = " or ".join(map(repr, sorted(fuller, key=len)[:_MOST_SUGGESTIONS]))
        return f"{shown(text)} is not the whole name of one device. Did you mean {choices}?"
    hint = did_you_mean(text, names) or " Name a product or an architecture: 'T4', 'sm_90'."
    return f"Unknown device {shown(text)}.{hint}"


def _parts(name: str) -> set[str]:
    """Its runs of letters and of digits, brands aside."""
    return {part for part in re.findall(r"[a-z]+|[0-9]+", name.casefold()) if name_key(part)[0]}
