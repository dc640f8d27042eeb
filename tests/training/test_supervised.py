import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pcssl.encoders.layers import LinearNorm
from pcssl.encoders.tasks import Prediction
from pcssl.training.options import SupervisedOptions
from pcssl.training.supervised import supervised_loss
from tests.ops.cases import normal


@given(st.integers(0, 1000), st.integers(2, 6), st.sampled_from([0, 0.2]))
def test_the_loss_is_dgcnns_over_the_labelled_points(seed, classes, smoothing):
    logits, penalty = normal(3, 9, classes, seed=seed).requires_grad_(), normal(3).square()
    labels = torch.randint(-1, classes, (3, 9), generator=torch.Generator().manual_seed(seed))
    options = SupervisedOptions(label_smoothing=smoothing)
    found = supervised_loss(Prediction(logits, penalty), labels, options)

    known = labels >= 0
    is_true = labels[known][:, None] == torch.arange(classes)
    target = torch.where(is_true, 1 - smoothing, smoothing / (classes - 1))
    expected = -(target * logits[known].log_softmax(1)).sum(1).mean() + 0.001 * penalty.mean()
    torch.testing.assert_close(found.loss, expected)
    torch.testing.assert_close(*(torch.autograd.grad(x, logits) for x in (found.loss, expected)))
    right = (logits.argmax(2) == labels)[known].float().mean()
    assert found.terms["train_accuracy"].item() == pytest.approx(100 * right.item())


def test_a_batch_without_labels_changes_nothing():
    logits = normal(2, 5, 3).requires_grad_()
    loss = supervised_loss(Prediction(logits), torch.full((2, 5), -1), SupervisedOptions()).loss
    assert loss == 0
    assert not torch.autograd.grad(loss, logits)[0].any()


def test_restarted_statistics_are_a_mean_at_first_and_then_decay_as_torchs():
    layer, twin = LinearNorm(3, 4), torch.nn.BatchNorm1d(4, momentum=None)
    layer(100 * normal(8, 3))
    layer.norm.restart_running_stats()
    for step in range(14):
        twin.momentum = None if step < 10 else 0.1
        layer(x := normal(8, 3, seed=step)), twin(x @ layer.weight.T)
        torch.testing.assert_close(layer.norm.running_var, twin.running_var)
