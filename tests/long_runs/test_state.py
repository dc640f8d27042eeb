import json

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open

from pcssl.errors import PcsslError
from pcssl.training.state import _TYPE_NAMES, State, decode, encode, restore_task, tensors_of
from tests.ops.cases import normal

kinds = st.tuples(st.sampled_from(list(_TYPE_NAMES)), st.lists(st.integers(1, 3), max_size=3))


@given(st.dictionaries(st.text("ab.é", min_size=1), kinds, min_size=1), st.floats(allow_nan=False))
def test_a_state_is_a_file_that_safetensors_reads(tmp_path, described, value):
    tensors = {
        name: (9 * normal(27)[: torch.Size(shape).numel()]).view(shape).to(dtype).transpose(0, -1)
        for name, (dtype, shape) in described.items()
    }
    content = b"".join(encode(State(7, tensors, {"sum": value}).copied()))
    (tmp_path / "state").write_bytes(content)
    with safe_open(tmp_path / "state", framework="pt") as file:
        fields = json.loads(file.metadata()["pcssl_state"])
        stored = {name: file.get_tensor(name) for name in tensors}
    assert fields == {"format_version": 1, "steps": 7, "values": {"sum": value}}
    for found in (stored, decode(content).tensors):
        torch.testing.assert_close(found, tensors, rtol=0, atol=0)


def test_a_state_of_other_networks_is_refused():
    state = State(1, tensors_of(torch.nn.Linear(2, 3)), {})
    with pytest.raises(PcsslError, match=r"differ in task\.weight"):
        restore_task(torch.nn.Linear(4, 3), state)
