"""The page has its own words for the few settings that it has a control for."""

import re

_WORDS = {
    r"^(?:[\w. -]+: )?(?=diff_[ar]tol cannot)": "",
    r"\bdiff_(?=[ar]tol\b)": "",
    r"^debug_highlight_pcre: ": "",
}


def in_page_words(message: str) -> str:
    for pattern, words in _WORDS.items():
        message = re.sub(pattern, words, message)
    return message
