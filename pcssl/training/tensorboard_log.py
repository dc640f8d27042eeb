"""The log's rows as TensorBoard's scalars."""

from pathlib import Path
from time import time

from pcssl.training.callback import Callback, Record
from pcssl.training.metrics_log import read_records
from pcssl.training.state import State


class TensorBoardLog(Callback):
    """Mirrors the file `log`, whose own callback must come first, into the empty `folder`."""

    def __init__(self, folder: Path, log: Path) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._writer, self._log = SummaryWriter(str(folder)), log

    def start_from(self, state: State) -> None:
        """The earlier rows are written anew, so that no reader meets a step twice."""
        records = read_records(self._log)
        start = time() - (records[-1]["seconds"] if records else 0)
        for record in records:
            self._add(record, start + record["seconds"])

    def on_record(self, record: Record) -> None:
        self._add(record, time())
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()

    def _add(self, record: Record, moment: float) -> None:
        for name, value in record.items():
            if name not in ("step", "seconds"):
                self._writer.add_scalar(name, value, int(record["step"]), moment)
