#include "common/device.cuh"
#include "uniform/uniform.h"

namespace pcssl {
namespace {

__global__ void uniform_kernel(const Uniform p) { p.fill(item_number()); }

}  // namespace

void run(const Uniform& p, const Launch& launch) {
  start(launch, "uniform", uniform_kernel, blocks_for(ceil_div(p.count, 4)), p);
}

}  // namespace pcssl
