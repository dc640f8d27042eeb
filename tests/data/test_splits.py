import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from pcssl.data.splits import hold_out


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.integers(0, 5), min_size=1, max_size=80), st.floats(0, 1), st.integers(0, 99))
def test_hold_out_partitions_each_class_in_proportion(labels, share, seed):
    labels = np.array(labels)
    kept, held = hold_out(labels, share, seed)
    assert sorted([*kept, *held]) == list(range(len(labels)))
    assert set(labels[kept]) == set(labels)
    for label in set(labels):
        assert abs((labels[held] == label).sum() - share * (labels == label).sum()) <= 1


def test_hold_out_follows_its_seed():
    labels = np.arange(100) % 4
    first, again, other = (hold_out(labels, 0.2, seed)[1].tolist() for seed in (0, 0, 1))
    assert first == again != other
