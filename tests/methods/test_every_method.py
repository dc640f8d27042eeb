import pytest
import torch
from torch import nn

from pcssl import methods
from pcssl.methods.options import OPTIONS
from pcssl.recipes.resolve import resolve

pytestmark = pytest.mark.parametrize("name", methods.METHODS.names)


def create(name, encoder, **options):
    method = methods.create(name, 8, hidden_width=32, **options)
    method.begin(encoder)
    return method


def test_a_method_has_options_and_default_views(name):
    assert name in OPTIONS
    assert resolve(None, {"method": name}).views.easy.rotation == "up"


@pytest.mark.parametrize(("shared_pass", "batches"), [(True, [12]), (False, [6, 6])])
def test_views_share_one_pass_or_get_one_each(name, shared_pass, batches):
    encoder, seen = nn.Identity(), []
    method = create(name, encoder, shared_pass=shared_pass)
    encoder.register_forward_hook(lambda module, inputs, output: seen.append(len(output)))
    objective = method(encoder, torch.randn(2, 6, 8).unbind(), torch.tensor(0))
    assert seen == batches
    assert len(objective.embedding) == 6


def test_passes_differ_only_in_their_batch_statistics(name):
    shared, separate = (
        create(name, nn.Identity(), shared_pass=flag).eval() for flag in (True, False)
    )
    separate.load_state_dict(shared.state_dict())
    inputs = nn.Identity(), torch.randn(2, 6, 8).unbind(), torch.tensor(0)
    torch.testing.assert_close(shared(*inputs).terms, separate(*inputs).terms, rtol=1e-3, atol=1e-4)


def test_loss_is_float32_under_autocast(name):
    with torch.autocast("cpu", torch.bfloat16):
        objective = create(name, nn.Identity())(
            nn.Identity(), torch.randn(2, 6, 8).unbind(), torch.tensor(0)
        )
    assert {term.dtype for term in (objective.loss, *objective.terms.values())} == {torch.float32}
