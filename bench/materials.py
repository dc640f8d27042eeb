"""The files and models that commands are timed on, each made when it is first asked for."""

import os
from functools import wraps
from pathlib import Path

import h5py
import numpy as np

import pcssl
from bench import inputs
from pcssl.data import open_data
from pcssl.data.demo_shapes import SHAPES

MODELNET = {"train": 9843, "test": 2468}


def _made_once(write):
    """`write` gets a new folder before its arguments, and the caller gets that folder."""

    @wraps(write)
    def folder_for(self, *arguments):
        folder = self.root / "-".join(map(str, (write.__name__, *arguments)))
        if not folder.exists():
            folder.mkdir()
            write(self, folder, *arguments)
        return folder

    return folder_for


def _write_labelled_points(path, xyz, labels):
    path.parent.mkdir(exist_ok=True)
    np.savetxt(path, np.column_stack([xyz, labels]), "%.5g", ",", header="x,y,z,label", comments="")


class Materials:
    """If `tiny`, everything has the least size that its commands accept."""

    def __init__(self, root, tiny):
        self.root, self.tiny = root, tiny
        real = Path(os.environ.get("PCSSL_TEST_DATA", root)).resolve() / "modelnet40"
        self.real_modelnet = real if real.is_dir() and not tiny else None
        self.modelnet_name = "ModelNet40" if self.real_modelnet else "generated shapes"

    def points(self, count):
        return min(count, 128) if self.tiny else count

    def _clouds(self, count):
        return min(count, 10 + count // 100) if self.tiny else count

    @_made_once
    def shapes(self, folder, files, points=2048):
        for number, xyz in enumerate(inputs.surfaces(self._clouds(files), self.points(points))):
            np.save(folder / f"{number}.npy", xyz)

    def modelnet(self, train=MODELNET["train"], test=MODELNET["test"]):
        """ModelNet40, or a random part of it, or generated shapes in its layout."""
        whole = self.real_modelnet and (train, test) == tuple(MODELNET.values())
        return self.real_modelnet if whole else self._shards(train, test)

    @_made_once
    def _shards(self, folder, *counts):
        real = self.real_modelnet and open_data(self.real_modelnet, progress=False)
        (folder / "shape_names.txt").write_text("\n".join(real.class_names if real else SHAPES))
        for seed, (split, count) in enumerate(zip(MODELNET, counts, strict=True)):
            if real:
                rows = np.random.default_rng(0).permutation(MODELNET[split])[:count]
                clouds = real.read(split).select(np.sort(rows))
                xyz, labels = clouds.xyz[:], clouds.labels
            else:
                xyz = inputs.surfaces(self._clouds(count), self.points(1024), seed=seed)
                labels = inputs.classes(len(xyz))
            with h5py.File(folder / f"ply_data_{split}0.h5", "w") as file:
                file["data"], file["label"] = xyz, labels[:, None].astype(np.uint8)
            (folder / f"{split}_files.txt").write_text(f"ply_data_{split}0.h5\n")

    @_made_once
    def parts(self, folder, files):
        """Shapes of one category, whose parts are their upper and lower halves."""
        for number, xyz in enumerate(inputs.surfaces(self._clouds(files), self.points(2048))):
            _write_labelled_points(folder / "furniture" / f"{number}.csv", xyz, xyz[:, 1] > 0)

    @_made_once
    def scans(self, folder, files, blocks):
        """Each is a row of blocks a metre wide, with an object of 4,096 points in each."""
        for number in range(self._clouds(files)):
            objects = inputs.surfaces(self._clouds(blocks), self.points(4096), seed=number)
            objects = objects[..., [0, 2, 1]] - objects.min(axis=1, keepdims=True)[..., [0, 2, 1]]
            xyz = np.concatenate([each / 2 + [place, 0, 0] for place, each in enumerate(objects)])
            _write_labelled_points(folder / f"{number}.csv", xyz, xyz[:, 2] > 0.3)

    @_made_once
    def model(self, folder, task):
        """A run of DGCNN with default settings and a step or two of training."""
        quick = {"out": folder, "epochs": 1, "batch_size": 4, "device": "cpu", "progress": False}
        quick |= {"points": 128} if self.tiny else {}
        if task == "pretrain":
            pcssl.pretrain("pointsmile", data=self.modelnet(32, 8), **quick)
        elif task == "classify":
            pcssl.finetune(task, data=self.modelnet(32, 8), **quick)
        else:
            data = self.parts(10) if task == "partseg" else self.scans(5, 2)
            pcssl.finetune(task, data=data, **quick)

    @_made_once
    def pretrained(self, folder, precision):
        """DGCNN after an epoch of PointSmile at 128 points."""
        pcssl.pretrain(
            "pointsmile",
            data=self.modelnet(),
            out=folder,
            recipe=inputs.TWO_VIEWS,
            epochs=1,
            points=128,
            precision=precision,
            settings={"probe.enabled": False},
            device="cpu",
            progress=False,
        )
