#include "module/call.h"

const char* const pcssl::Call::kDeviceType = "cuda";

PYBIND11_MODULE(_pcssl_cuda, module) {
  pcssl::bind_operators(module);
  pcssl::bind_cuda(module);
  module.attr("architectures") = PCSSL_CUDA_ARCHITECTURES;
  module.attr("toolkit") = PCSSL_CUDA_TOOLKIT;
}
