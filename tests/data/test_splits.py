import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components

from pcssl.data.clouds import FACTS, Clouds
from pcssl.data.splits import assign_folds, find_families, hold_out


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


@given(
    st.lists(
        st.tuples(st.integers(0, 2), st.sampled_from(["", "", "g", "h", "i"]), st.integers(0, 25)),
        min_size=1,
        max_size=40,
    )
)
def test_no_group_and_no_copy_is_on_both_sides(rows):
    labels, groups, digests = (np.array(column) for column in zip(*rows, strict=True))
    facts = np.zeros(len(rows), FACTS)
    facts["digest"] = digests
    families = find_families(Clouds(np.zeros((len(rows), 1, 3)), groups=groups, facts=facts))
    linked = (digests[:, None] == digests) | ((groups[:, None] == groups) & (groups != ""))
    _, components = connected_components(linked)
    np.testing.assert_array_equal(families[:, None] == families, components[:, None] == components)
    held = np.isin(np.arange(len(rows)), hold_out(labels, 0.4, 0, families)[1])
    for side in (held, assign_folds(labels, 5, 0, families)):
        assert (side[:, None] == side)[linked].all()


def test_folds_share_out_each_class():
    labels = np.repeat([0, 1, 2], [10, 7, 2])
    folds = assign_folds(labels, 5, 0, np.arange(19))
    for label in range(3):
        assert np.ptp(np.bincount(folds[labels == label], minlength=5)) <= 1
