#include "cuda_runtime.h"
#include "module/call.h"

const char* const pcssl::Call::kDeviceType = "cpu";

PYBIND11_MODULE(_pcssl_emulated, module) {
  pcssl::bind_operators(module);
  pcssl::bind_cuda(module);
  module.def("set_order", [](unsigned order) { emulator::order = order; });
  module.def("set_gpu", [](int multiprocessors, int shared_bytes) {
    emulator::multiprocessors = multiprocessors, emulator::shared_bytes = shared_bytes;
  });
  // For the emulator's own test: the threads from `first_absent` on skip a barrier.
  module.def("skip_a_barrier", [](unsigned first_absent) {
    emulator::run_grid("skip_a_barrier", 2, 64, [=] {
      if (threadIdx.x < first_absent) __syncthreads();
    });
  });
}
