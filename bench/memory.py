"""A process's resident memory, as Linux reports it."""

import re
from pathlib import Path


def status_megabytes(field, process="self"):
    """VmRSS is the present size, and VmHWM the peak."""
    status = Path(f"/proc/{process}/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+)", status)[1]) / 1024
