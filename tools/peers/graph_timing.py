"""Times launches by replaying CUDA graphs of them, so that the host's work is left out."""

import math
import statistics
import time
from collections.abc import Callable, Sequence

import torch

from timing import REST_SECONDS

# Four times the L2 cache of an H100, and over three times an H200's.
ROTATION_BYTES = 200_000_000
REPLAY_US = 3000
# The GPU spins for this long while the host launches the graph.
LEAD_CYCLES = 1_000_000

Launch = Callable[[], object]


def sets_to_rotate(set_bytes: int) -> int:
    """How many operand sets it takes for none to be in the L2 cache when its turn comes again."""
    return ROTATION_BYTES // set_bytes + 1


class Replay:
    """Some milliseconds of a rotation: a launch, of a loaded kernel, on each operand set."""

    def __init__(self, rotation: Sequence[Launch]) -> None:
        self._capture(rotation)
        repeats = math.ceil(REPLAY_US / (self._replay_us() * len(rotation)))
        self._capture([*rotation] * repeats)

    def launch_us(self) -> float:
        """Rests, replays once, and returns the time of one launch."""
        time.sleep(REST_SECONDS)
        return self._replay_us()

    def _capture(self, launches: Sequence[Launch]) -> None:
        self._graph, self._launches = torch.cuda.CUDAGraph(), len(launches)
        with torch.cuda.graph(self._graph):
            for launch in launches:
                launch()
        # The first replay also uploads the graph, so it is not timed.
        self._graph.replay()
        torch.cuda.synchronize()

    def _replay_us(self) -> float:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        torch.cuda._sleep(LEAD_CYCLES)
        start.record()
        self._graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) * 1000 / self._launches


def medians_by_turns(rotations: Sequence[Sequence[Launch]], rounds: int = 9) -> list[float]:
    """The time of one launch of each rotation, in microseconds."""
    replays = [Replay(rotation) for rotation in rotations]
    times = [[replay.launch_us() for replay in replays] for _ in range(rounds)]
    return [statistics.median(own) for own in zip(*times, strict=True)]
