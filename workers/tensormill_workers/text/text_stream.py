"""Turning tokens into text as they come, without ever having to take any back."""

from collections.abc import Sequence

from tensormill_workers.text.tokenizer import Tokenizer

INCOMPLETE = "\N{REPLACEMENT CHARACTER}"
LOOKBACK = 8
"""How a token reads depends on those before it: whether it opens with a space, for one."""


class TextStream:
    def __init__(self, tokenizer: Tokenizer, prompt: Sequence[int], stops: Sequence[str]) -> None:
        self._tokenizer = tokenizer
        self._stops = stops
        self._read = self._recent(prompt)
        self._unread: list[int] = []
        self._held = ""
        self.text = ""
        """All that has been given out."""
        self.stopped = False

    def push(self, tokens: Sequence[int], is_last: bool) -> str:
        """Return the text that these tokens make certain."""
        self._unread += tokens
        whole = self._tokenizer.decode(self._read + self._unread)
        if whole.endswith(INCOMPLETE) and not is_last:
            return ""
        before = self._tokenizer.decode(self._read)
        # A prompt of ids may end inside a character, which the new tokens then complete.
        known = before if whole.startswith(before) else before.rstrip(INCOMPLETE)
        self._held += whole[len(known) :]
        self._read, self._unread = self._recent(self._read + self._unread), []

        found = [place for stop in self._stops if (place := self._held.find(stop)) >= 0]
        self.stopped = bool(found)
        end = min(found) if found else len(self._held) if is_last else self._possible_stop()
        certain, self._held = self._held[:end], self._held[end:]
        self.text += certain
        return certain

    def _recent(self, tokens: Sequence[int]) -> list[int]:
        """Return the last few tokens, from a character's start: a cut one spoils its neighbours."""
        last, decode = list(tokens[-LOOKBACK:]), self._tokenizer.decode
        endings = (last[start:] for start in range(len(last)))
        return next((part for part in endings if not decode(part).startswith(INCOMPLETE)), last)

    def _possible_stop(self) -> int:
        """Return where the held text's ending could be the start of a stop text."""
        held = self._held
        places = (n for n in range(len(held)) if any(s.startswith(held[n:]) for s in self._stops))
        return next(places, len(held))
