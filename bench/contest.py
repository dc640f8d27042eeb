"""Times the sides of a case in turns, so that the host's drift falls on all alike."""

import statistics
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import pytest

from bench.contender import Contender

ROUNDS = 5
# A side that takes longer than this for a run sits out every other round.
_SLOW = 0.6


class Measurement(NamedTuple):
    seconds: float
    megabytes: float | None = None


@contextmanager
def ready(*entries):
    """A contender for each (case, side), set up and warm."""
    with ExitStack() as stack:
        contenders = []
        for case, side in entries:
            contenders.append(stack.enter_context(Contender(case, side)))
            if "compiled" not in side:  # only compiling leaves a core free for the next
                contenders[-1].wait_until_ready()
        for contender in contenders:
            contender.wait_until_ready()
        yield contenders


def contest(case, benchmark=None, rounds=ROUNDS):
    """{side: Measurement}. It fails only if the sides disagree on the result.

    pytest-benchmark's fixture, if given, records a run of the first side after each round.
    """
    with ready(*((case, side) for side in case.sides)) as started:
        contenders = dict(zip(case.sides, started, strict=True))
        times, numbers = {side: [] for side in case.sides}, iter(range(rounds))

        def play_round():
            is_odd = next(numbers) % 2
            for side in reversed(case.sides):
                if not (is_odd and times[side][0] > _SLOW):
                    times[side].append(contenders[side].take_turn())

        if benchmark:
            benchmark.pedantic(started[0].run, setup=play_round, rounds=rounds)
        else:
            for _ in range(rounds):
                play_round()
    for side, contender in contenders.items():
        tolerance = 2e-2 if "bfloat16" in side else case.tolerance
        assert contender.digest == pytest.approx(started[0].digest, rel=tolerance), side
    return {
        side: Measurement(statistics.median(times[side]), contenders[side].megabytes)
        for side in case.sides
    }
