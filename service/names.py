"""The rules for model ids and aliases."""

import re

from service.errors import BadRequestError, quote

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")
_RULE = "1 to 128 letters, digits, '.', '_' or '-', starting with a letter or digit"


def is_id(text: str) -> bool:
    # The Open Inference Protocol keeps `models/stats` for itself.
    return _NAME.fullmatch(text) is not None and text != "stats"


def check_id(text: str) -> str:
    if not is_id(text):
        raise BadRequestError(f"a model id is {_RULE}, and is not 'stats'; got {quote(text)}")
    return text


def check_alias(text: str) -> str:
    if _NAME.fullmatch(text) is None or text.isdigit():
        raise BadRequestError(f"an alias is {_RULE}, and is not a number; got {quote(text)}")
    return text
