"""Opening data for classification or segmentation, and reading it as the network takes it."""

import math
from dataclasses import dataclass
from pathlib import Path

from pcssl.data import Clouds, DataOptions, DataSet, open_data
from pcssl.data.blocks import BLOCK_POINTS
from pcssl.data.catalog import Cutting
from pcssl.data.clouds import POINT_LABEL, ROOM_POSITION
from pcssl.data.options import STORED_POINTS
from pcssl.data.preprocessing import Preprocessing
from pcssl.errors import PcsslError
from pcssl.model.description import Blocks, Description


@dataclass(frozen=True)
class TaskData:
    """A data set, with `blocks` if the task is semantic segmentation."""

    task: str
    data: DataSet
    options: DataOptions
    blocks: Blocks | None = None

    def read(self, split: str) -> Clouds:
        """A split, with the labels that the data gives it."""
        if self.blocks is None:
            return self.data.read(split, labelled=True)
        clouds = self.data.read_checked(split)
        if ROOM_POSITION not in clouds.point_fields:
            raise PcsslError(
                f"{self.data.name} ({self.data.source.layout}) holds whole shapes, and semseg "
                "takes S3DIS or a folder of scans. For shapes, use classify or partseg."
            )
        return self.blocks.prepare(clouds, self.data.preprocessing)

    @property
    def variant(self) -> str | None:
        return self.options.variant


def open_task_data(
    task: str,
    source: str | Path,
    options: DataOptions,
    model: Description | None,
    points: int,
    progress: bool,
    block_size: float | None = None,
    room_position: bool | None = None,
) -> TaskData:
    """What the arguments leave open follows `model`, and otherwise the data."""
    if task != "classify" and not options.point_labels:
        options = options.model_copy(update={"point_labels": POINT_LABEL})
    if task == "semseg":
        return _open_scans(source, options, model, points, progress, block_size, room_position)
    if model:
        model.require_whole_shapes()
    data = open_data(
        source,
        options,
        like=model.preprocessing if model else None,
        trained_on=model.origin.data if model else None,
        points=max(STORED_POINTS, points),
        progress=progress,
    )
    return TaskData(task, data, options)


def _open_scans(
    source: str | Path,
    options: DataOptions,
    model: Description | None,
    points: int,
    progress: bool,
    block_size: float | None,
    room_position: bool | None,
) -> TaskData:
    if options.up == "none" or options.scale or options.sampling:
        raise PcsslError(
            "Scans are cut into upright blocks of their own size. Leave out --scale and "
            "--sampling, and pass --up x, y or z."
        )
    if block_size is not None and not 0 < block_size < math.inf:
        raise PcsslError(f"--block-size is {block_size}. Pass a length above 0.")
    known = model.blocks if model else None
    theirs = model.preprocessing if model else Preprocessing()
    like = Preprocessing(features=theirs.features, intensity_range=theirs.intensity_range)
    side = block_size or (known.side if known else 1.0)
    up = options.up or (theirs.up if known else "z")

    def opened(options: DataOptions) -> DataSet:
        options = options.model_copy(update={"up": up})
        cutting, stored = Cutting(side, up), max(BLOCK_POINTS, points)
        return open_data(
            source, options, like=like, points=stored, progress=progress, cutting=cutting
        )

    data = opened(options)
    is_cut = data.source.sampled
    if is_cut and (block_size not in (None, 1) or options.up not in (None, "z")):
        raise PcsslError(
            f"{data.name} is already cut into blocks of 1 m, with z up. Leave out --block-size "
            "and --up."
        )
    if is_cut:
        # The field's protocol has nine channels, but a model of blocks knows its own.
        side, up = 1.0, "z"
        if options.features is None and not known and data.point_class_names:
            options = options.model_copy(update={"features": ("color",)})
        data = opened(options)
    if room_position is None:
        room_position = known.room_position if known else is_cut
    network_up = known.network_up if known else "y"
    blocks = Blocks(side=side, room_position=room_position, network_up=network_up)
    return TaskData("semseg", data, options, blocks)
