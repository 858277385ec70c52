"""Whether a text states a phrase: blind to case, spacing and Unicode form, by whole words and whole numbers."""

import functools
import re
import unicodedata

import regex

# These scripts put no space between words (or, in Korean, before particles), so each character stands alone.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_LETTER = rf"[[\p{{L}}\p{{M}}]--[{_UNSPACED}]]"
_TOKEN = regex.compile(
    rf"""(?: (?<![{_LETTER}\d%)-]) -(?=\.?\d) )? (?: \d+ (?:[.,:]\d+)* | (?<![\w.]) \.\d+ )
       | {_LETTER} [{_LETTER}\d]* (?:'t\b)?
       | [^\s_*`-]""",
    regex.VERBOSE | regex.V1,
)
_LOOK_ALIKES = str.maketrans(
    {
        **dict.fromkeys("‘’ʼ´", "'"),
        **dict.fromkeys("“”„", '"'),
        **dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-"),
        "\u2014": " ",
        **dict.fromkeys("\u200b\u200c\u200d\u2060\ufeff\u00ad\ufe0f"),
    }
)
_DECIMAL = re.compile(r"(-?)(0|[1-9]\d*|[1-9]\d{0,2}(?:,\d{3})+|)(?:\.(\d+))?")


def number_in(text: str) -> str | None:
    """One spelling for each value, if the text is a number: "1,000.50" is "1000.5". "007" is an id, not a number."""
    match = _DECIMAL.fullmatch(text)
    if match is None or not (match[2] or match[3]):
        return None
    sign, whole, fraction = match[1], match[2].replace(",", "") or "0", (match[3] or "").rstrip("0")
    return f"{sign}{whole}.{fraction}" if fraction else "0" if whole == "0" else sign + whole


def _token(token: str) -> str:
    if not token[-1].isdigit() or token[0].isalpha():
        return token
    # Two commas that group no thousands make a list; one may be a decimal comma.
    return number_in(token) or (token.replace(",", " , ") if token.count(",") > 1 else token)


def tokens(text: str) -> str:
    """The text's words, numbers and signs, each between spaces."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text.translate(_LOOK_ALIKES)).casefold())
    text = text.lower()
    if "-" in text:
        text = re.sub(r"(?<![\w-])-([$€£¥])(?=\d)", r"\1-", text)
    return f" {' '.join(map(_token, _TOKEN.findall(text, concurrent=False)))} "


@functools.lru_cache(maxsize=1024)
def phrase(text: str) -> str:
    """What to look for in `tokens`. A leading "~" and a closing full stop are not part of a fact."""
    return tokens(text.strip().lstrip("~≈").rstrip(".。") or text)


def states(text_tokens: str, fact: str, text: str) -> bool:
    wanted = phrase(fact)
    return wanted in text_tokens if wanted.strip() else fact in text
