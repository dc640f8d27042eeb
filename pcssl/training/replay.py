"""Runs a step as a CUDA graph, which saves launching its hundreds of small kernels one by one."""

from collections.abc import Callable

import torch

from pcssl.errors import PcsslError

# The first steps create the optimiser's state and load kernels, which a graph cannot do.
_EAGER_CALLS = 3


class Replay:
    """Each call has the effect of one call of `run`: at first directly, then from a recording."""

    def __init__(self, run: Callable[[], object], device: torch.device) -> None:
        self._run, self._device = run, device
        self._stream = torch.cuda.Stream(device)
        self._graph: torch.cuda.CUDAGraph | None = None
        self._calls = 0

    def __call__(self) -> None:
        self._calls += 1
        with torch.cuda.device(self._device):
            if self._calls <= _EAGER_CALLS:
                self._run_eagerly()
            else:
                self._graph = self._graph or self._record()
                self._graph.replay()

    def close(self) -> None:
        """NCCL cannot shut down while a graph holds its collectives."""
        if self._graph:
            self._graph.reset()

    def _run_eagerly(self) -> None:
        """On the stream that will record, so that its libraries' workspaces exist by then."""
        caller = torch.cuda.current_stream()
        self._stream.wait_stream(caller)
        with torch.cuda.stream(self._stream):
            self._run()
        caller.wait_stream(self._stream)

    def _record(self) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        try:
            with torch.cuda.graph(graph, stream=self._stream):
                self._run()
        except (RuntimeError, PcsslError) as error:
            # A collective that cannot be recorded looks like a lost process.
            cause = str(error.__cause__ or error).splitlines()[0]
            raise PcsslError(
                f"The step cannot be recorded as a CUDA graph ({cause}). "
                "Pass --set cuda_graph=false."
            ) from error
        return graph
