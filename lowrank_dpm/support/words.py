"""Spelling that labels and messages share."""

import unicodedata


def plain_words(text: object) -> str:
    """One spelling for texts that look the same: composed accents, and single plain spaces."""
    return " ".join(unicodedata.normalize("NFC", str(text)).split())


def printable(text: object) -> str:
    """The text with escapes for control characters, which a terminal would obey."""
    return "".join(
        ascii(letter)[1:-1] if unicodedata.category(letter) in ("Cc", "Cs") else letter
        for letter in str(text)
    )


def counted(count: int, noun: str) -> str:
    """Such as "1 box" or "2,000 missed boxes"."""
    ending = "" if count == 1 else "es" if noun.endswith(("s", "x")) else "s"
    return f"{count:,} {noun}{ending}"
