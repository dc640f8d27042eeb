"""Makes a batch's views from an easy and a hard policy."""

import torch
from torch import Tensor

from pcssl import distributed
from pcssl.augment.policy import ViewPolicy
from pcssl.ops.library import without_autocast
from pcssl.ops.views import Views, make_views
from pcssl.ops.views_reference import Policy


def policy_row(policy: ViewPolicy) -> Tensor:
    """A policy as the view operator takes it."""
    fields = policy.model_dump()
    fields["crop_least"], fields["crop_most"] = fields.pop("crop_side")
    fields["drop_least"], fields["drop_most"] = fields.pop("drop_side")
    fields["scale_least"], fields["scale_most"] = fields.pop("scale")
    fields["flip_x"], fields["flip_y"], fields["flip_z"] = fields.pop("flip")
    fields["boxes_on_points"] = fields.pop("box_placement") == "point"
    fields["crop_aspect"] = policy.crop_aspect or 0
    fields["rotation"] = ("none", "up", "any").index(policy.rotation)
    return torch.tensor(Policy(**fields), dtype=torch.float32)


class ViewMaker:
    """`count` views of each cloud, as a function of seed, step and place in the batch."""

    def __init__(
        self,
        easy: ViewPolicy,
        hard: ViewPolicy,
        points: int,
        seed: int,
        device: torch.device | str = "cpu",
        features: tuple[str, ...] = (),
        count: int = 2,
    ) -> None:
        self.policies = torch.stack([policy_row(easy), policy_row(hard)]).to(device)
        self.points, self.seed, self.features, self.count = points, seed, features, count

    def __call__(
        self,
        xyz: Tensor,
        indices: Tensor,
        step: Tensor,
        hard_count: Tensor,
        first_position: int = 0,
    ) -> Views:
        """Views of xyz[indices]. The first `hard_count` places of the global batch are hard."""
        positions = torch.arange(first_position, first_position + len(indices), device=xyz.device)
        return make_views(
            xyz,
            indices,
            positions < hard_count,
            self.policies,
            step,
            seed=self.seed,
            points=self.points,
            views=self.count,
            first_position=first_position,
        )

    def inputs(self, stored: Tensor, indices: Tensor, step: Tensor, hard_count: Tensor) -> Tensor:
        """The (V, B, N, C) views of this process's shard, stored[indices]: xyz and the features."""
        return self.inputs_and_sources(stored, indices, step, hard_count)[0]

    def inputs_and_sources(
        self, stored: Tensor, indices: Tensor, step: Tensor, hard_count: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The same, and (V, B, N) the stored point behind each of theirs."""
        first = distributed.first_position()
        if not self.features:
            return self(stored, indices, step, hard_count, first)[:2]
        clouds, rows = stored[indices], torch.arange(len(indices), device=stored.device)
        views = self(clouds[..., :3], rows, step, hard_count, first)
        channels = [views.xyz, clouds[rows[:, None], views.source, 3:]]
        if "normals" in self.features:
            normals, others = channels.pop().tensor_split([3], dim=-1)
            channels += [_turned_normals(normals, views.linear), others]
        return torch.cat(channels, dim=-1), views.source


def _turned_normals(normals: Tensor, linear: Tensor) -> Tensor:
    # The inverse transpose by cofactors, because torch.linalg.inv would wait for the device.
    cofactors = torch.linalg.cross(linear.roll(-1, -2), linear.roll(-2, -2))
    determinant = (linear * cofactors)[..., :1, :].sum(-1, keepdim=True)
    with without_autocast(normals):
        return torch.nn.functional.normalize(normals @ (cofactors / determinant).mT, dim=-1)
