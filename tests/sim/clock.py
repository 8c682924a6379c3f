"""A virtual clock, and an event loop that advances it instead of sleeping."""

import asyncio
import selectors


class VirtualClock:
    def __init__(self, start=1_800_000_000):
        self.elapsed, self.offset = 0.0, start

    def wall(self):
        return self.offset + self.elapsed

    def new_loop(self):
        return _VirtualTimeLoop(self)


class _VirtualTimeSelector(selectors.SelectSelector):
    def __init__(self, clock):
        super().__init__()
        self._clock = clock

    def select(self, timeout=None):
        assert timeout is not None, "deadlock: every task is blocked and no timer is scheduled"
        self._clock.elapsed += timeout and max(timeout, 1e-6)
        return []


class _VirtualTimeLoop(asyncio.SelectorEventLoop):
    def __init__(self, clock):
        self._clock = clock
        super().__init__(_VirtualTimeSelector(clock))

    def time(self):
        return self._clock.elapsed

    def run_in_executor(self, executor, function, *arguments):
        future = self.create_future()
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)
        return future
