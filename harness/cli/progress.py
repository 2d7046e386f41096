"""Showing that long work is going on."""

import sys
import time

# A terminal's line is rewritten, while a log gains one each time.
LIVE_SECONDS, LOG_SECONDS = 0.5, 30


class Progress:
    """Call it as often as there is news. Work that ends quickly shows nothing."""

    def __init__(self) -> None:
        self.is_live, self.shown = sys.stderr.isatty(), time.monotonic()

    def __call__(self, line: str) -> None:
        if time.monotonic() - self.shown > (LIVE_SECONDS if self.is_live else LOG_SECONDS):
            self.shown = time.monotonic()
            print(f"{line} ", end="\r" if self.is_live else "\n", file=sys.stderr, flush=True)
