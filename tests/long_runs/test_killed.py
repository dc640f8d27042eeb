import random
import signal

import pytest

from tests.fixtures.interruptions import assert_same_run, saved_steps
from tests.fixtures.processes import Process
from tests.fixtures.tasks import write_task_data
from tests.long_runs import ranks

RUNS = {
    "pointsmile": {"encoder": "dgcnn", "settings": {"probe.every": 2, "log_every": 2}},
    "pointmoment": {"settings": {"probe.every": 2, "log_every": 2}},
    "classify": {"keep": "best", "batch_size": 8, "settings": {"log_every": 2}},
}


@pytest.mark.parametrize("kills", [4, pytest.param(20, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", RUNS)
def test_a_run_that_is_killed_again_and_again_ends_as_an_unbroken_one(tmp_path, out, name, kills):
    data = write_task_data("classify", tmp_path / "data")
    # Each run has 3 steps an epoch, and saves after every one.
    arguments = RUNS[name] | {"epochs": 2 * kills, "save_every": 0}
    steps = 6 * kills
    moments = [0, *sorted(random.Random(name).sample(range(1, steps), kills - 2)), steps]
    in_writing = 0
    for seed, moment in enumerate(moments):
        step = max(moment, *(saved + 1 for saved in saved_steps(out)), 0)
        killed = Process(ranks.run_until_killed, step, seed, name, data, out, arguments)
        assert killed.result() == -signal.SIGKILL
        in_writing += any(out.rglob("*.part"))
    print(f"{in_writing} of {kills} kills left a file half written")
    for folder in (out, tmp_path / "unbroken"):
        assert isinstance(Process(ranks.finish, name, data, folder, arguments).result(), dict)
    assert_same_run(out, tmp_path / "unbroken")
