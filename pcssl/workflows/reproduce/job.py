"""What decides one result: the trainings, and what is measured after them."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator

from pcssl.encoders.options import OPTIONS as ENCODER_OPTIONS
from pcssl.methods.options import OPTIONS as METHOD_OPTIONS
from pcssl.model.description import Component
from pcssl.recipes.finetuning import FinetuneSettings
from pcssl.recipes.settings import PATH_SETTINGS, PretrainSettings
from pcssl.schema import Table
from pcssl.workflows.identity import FREE_SETTINGS
from pcssl.workflows.reproduce.sources import Copy, Source

_NO_SAY = set(FREE_SETTINGS) - set(PATH_SETTINGS)
_OPTIONS: Mapping[str, type[Table]] = {**METHOD_OPTIONS, **ENCODER_OPTIONS}

Settings = TypeVar("Settings", PretrainSettings, FinetuneSettings)


def _filled(component: Component) -> Component:
    """With any option that was added since it was stored, so that a kept result still matches."""
    if component.name not in _OPTIONS:
        return component
    options = _OPTIONS[component.name](**component.options)
    return Component(name=component.name, **options.model_dump(mode="json"))


def _with_filled_components(settings: Settings) -> Settings:
    return settings.model_copy(update={k: _filled(v) for k, v in settings if type(v) is Component})


class Job(Table):
    """Data sets appear by name, and a method's file by name and digest: there is no path.

    Attributes:
        measure: a probe, a task of fine-tuning, tsne or curve.
        data: what is measured on; None for a curve, which is of the pre-training data.
        pretrain: None for the untrained encoder, or for fine-tuning from scratch.
    """

    measure: str
    data: str | None = None
    split: str
    seed: int
    encoder: Annotated[Component, AfterValidator(_filled)]
    pretrain: Annotated[PretrainSettings, AfterValidator(_with_filled_components)] | None = None
    finetune: Annotated[FinetuneSettings, AfterValidator(_with_filled_components)] | None = None

    def to_json(self) -> dict[str, Any]:
        left_out = {"pretrain": _NO_SAY, "finetune": _NO_SAY}
        return self.model_dump(mode="json", exclude=left_out, exclude_none=True)

    @cached_property
    def key(self) -> str:
        return digest(self.to_json())

    @property
    def label(self) -> str:
        """The start of the names of its files."""
        method = self.pretrain.method.name if self.pretrain else "untrained"
        return f"{method}-{self.encoder.name}-seed{self.seed}"

    @property
    def uses(self) -> list[tuple[str, str | None]]:
        """Each data set with the split that is scored, or with None if it is pre-trained on."""
        trained_on = (self.pretrain.data, *self.pretrain.extra_data) if self.pretrain else ()
        scored = [(self.data, self.split)] if self.data else []
        return [*((name, None) for name in trained_on), *scored]

    def result_name(self, copies: Sequence[Copy]) -> str:
        return _name(f"{self.label}-{self.measure}-{self.data or 'probe'}", self.key, copies)


@dataclass(frozen=True)
class Work:
    """A job on this machine. `copies` are of those of its `sources` that were found."""

    job: Job
    sources: Mapping[str, Source]
    copies: tuple[Copy, ...]
    method_file: str | None

    @property
    def missing(self) -> list[Source]:
        return [source for source in self.sources.values() if source.path is None]

    @property
    def name(self) -> str:
        return self.job.result_name(self.copies)

    @property
    def pretraining_name(self) -> str:
        unlabelled = [copy for copy in self.copies if not copy.labelled]
        return _name(self.job.label, self.job.to_json().get("pretrain"), unlabelled)

    def pretraining(self, device: str) -> PretrainSettings:
        """The job's settings, with the paths."""
        assert self.job.pretrain is not None
        extra = tuple(self.sources[name].path for name in self.job.pretrain.extra_data)
        paths = {"extra_data": extra, "method_file": self.method_file}
        return self._placed(self.job.pretrain, device).model_copy(update=paths)

    def finetuning(self, device: str) -> FinetuneSettings:
        assert self.job.finetune is not None
        return self._placed(self.job.finetune, device)

    def _placed(self, settings: Settings, device: str) -> Settings:
        source = self.sources[settings.data]
        paths = {"data": source.path, "labels": source.options.labels}
        return settings.model_copy(update=paths | {"device": device})


def digest(value: object) -> str:
    """The same for 1 and 1.0, and for any order of the keys."""
    canonical = json.dumps(json.loads(json.dumps(value), parse_int=float), sort_keys=True)
    return sha256(canonical.encode()).hexdigest()[:12]


def _name(label: str, settings: object, copies: Sequence[Copy]) -> str:
    fingerprints = [copy.fingerprint for copy in copies]
    return f"{re.sub(r'[^A-Za-z0-9-]+', '_', label)[:120]}-{digest([settings, fingerprints])}"
