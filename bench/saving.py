"""What saving costs a pre-training run: python bench/saving.py '{"encoder": "pointnet"}'

The argument holds the keywords of pcssl.pretrain. The cost is the time that the steps are held up,
and all the processor time of the thread that writes, although that runs beside them.
"""

import json
import sys
from tempfile import TemporaryDirectory
from unittest.mock import patch

import pcssl
from pcssl.training.keeping import StoreKeeper
from pcssl.training.state_store import StateStore
from pcssl.workflows import logged_training


def main(**arguments):
    keepers, sizes, save = [], [], StateStore.save

    def counted(store, state):
        sizes.append(sum(tensor.nbytes for tensor in state.tensors.values()))
        save(store, state)

    def kept(*given):
        keepers.append(StoreKeeper(*given))
        return keepers[0]

    with (
        TemporaryDirectory(dir=".") as out,
        patch.object(logged_training, "StoreKeeper", kept),
        patch.object(StateStore, "save", counted),
    ):
        run = pcssl.pretrain(**{"method": "pointsmile", "out": out, "progress": False} | arguments)
    seconds, cost = run.metrics["seconds"], keepers[0].seconds_saving
    print(
        f"{len(sizes)} saves of {sizes[-1] / 1e6:.0f} MB took {cost:.2f} s of {seconds:.1f} s: "
        f"{cost / seconds:.2%}"
    )


if __name__ == "__main__":
    main(**json.loads(sys.argv[1] if sys.argv[1:] else "{}"))
