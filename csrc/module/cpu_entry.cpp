// Compiled once per instruction set, under that module's name.
#include "module/call.h"

#define PCSSL_DEFINE_MODULE(name) PYBIND11_MODULE(name, module)

PCSSL_DEFINE_MODULE(PCSSL_MODULE) {
  pcssl::bind_operators(module);
  pcssl::bind_cpu(module);
}
