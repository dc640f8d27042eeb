"""The names of a run's saved states, which hold their step and their checksum."""

import re
from pathlib import Path

_NAME = re.compile(r"step-(\d+)-[0-9a-f]{8}\.safetensors")


def state_name(steps: int, checksum: int) -> str:
    return f"step-{steps:08d}-{checksum:08x}.safetensors"


def find_states(folder: Path) -> list[tuple[int, Path]]:
    """Each state's step and file, the newest first."""
    matches = ((_NAME.fullmatch(path.name), path) for path in folder.glob("step-*"))
    return sorted(((int(match[1]), path) for match, path in matches if match), reverse=True)
