import tracemalloc

import torch

from pcssl.ops.memory import BlockCache

MEGABYTE = (1024, 256), torch.float32


def test_a_block_is_reused_only_after_every_view_of_it_is_gone():
    cache = BlockCache()
    tensor = cache.empty(*MEGABYTE).fill_(1)
    address, view = tensor.data_ptr(), tensor.detach()[5:].numpy()
    del tensor
    other = cache.empty(*MEGABYTE).fill_(2)
    assert other.data_ptr() != address
    assert (view == 1).all()
    del view
    assert cache.empty(*MEGABYTE).data_ptr() == address
    assert address % 64 == 0


def test_changing_sizes_do_not_pile_up_and_release_frees_all():
    cache = BlockCache()
    tracemalloc.start()
    for rows in range(1024, 4096, 64):
        cache.empty((rows, 256), torch.float32)
    held = tracemalloc.get_traced_memory()[0]
    cache.release()
    released = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert 3 << 20 < held < 6 << 20
    assert released < 1 << 18
