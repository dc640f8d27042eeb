"""Finding the compiled CPU modules. They need no torch, and neither does this."""

import os
from importlib import import_module
from types import ModuleType

from pcssl.errors import PcsslError, nearest_hint


def cpu_module(instruction_set: str) -> ModuleType:
    try:
        return import_module(f"_pcssl_{instruction_set}")
    except ImportError as error:
        raise PcsslError(
            f"pcssl's compiled kernels cannot be loaded ({error}). "
            "Build them with `pip install .` in the source folder."
        ) from error


def instruction_sets() -> list[str]:
    """Those that this processor has kernels for, fastest first."""
    return list(cpu_module("baseline").instruction_sets())


def choose_instruction_set(wanted: str | None = None) -> str:
    """By default the one that PCSSL_CPU names, or else the fastest."""
    known = instruction_sets()
    name = wanted or os.environ.get("PCSSL_CPU", "").lower() or known[0]
    if name not in known:
        raise PcsslError(
            f"PCSSL_CPU is '{name}', which this processor cannot run.{nearest_hint(name, known)} "
            f"Unset it, or choose from: {', '.join(known)}."
        )
    return name
