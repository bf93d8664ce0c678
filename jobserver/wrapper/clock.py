"""The build's time, which stands still while the build is suspended."""

import time


class Clock:
    def __init__(self, began: float) -> None:
        self.now = 0.0  # seconds since the start, as of the last `tick`
        self._began = began

    def tick(self) -> float:
        self.now = time.monotonic() - self._began
        return self.now

    def skip_suspended_time(self) -> None:
        self._began = time.monotonic() - self.now
