"""Times functions in one process, by turns."""

import statistics
import time
from collections.abc import Callable, Mapping

ROUNDS = 10
SECONDS_PER_TURN = 0.25


def median_milliseconds(runners: Mapping[str, Callable[[], object]]) -> dict[str, float]:
    """The median of the medians of interleaved rounds."""
    rounds: dict[str, list[float]] = {name: [] for name in runners}
    for _ in range(ROUNDS):
        for name, run in runners.items():
            # The last runner's threads spin for a while.
            time.sleep(0.2)
            run()
            times: list[float] = []
            while len(times) < 3 or sum(times) < SECONDS_PER_TURN:
                start = time.perf_counter()
                run()
                times.append(time.perf_counter() - start)
            rounds[name].append(1000 * statistics.median(times))
    return {name: statistics.median(times) for name, times in rounds.items()}
