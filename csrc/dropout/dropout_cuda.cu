#include "common/device.cuh"
#include "dropout/dropout.h"

namespace pcssl {
namespace {

__global__ void dropout_kernel(const Dropout p) {
  const Index draws = ceil_div(p.count, 4), cloud = item_number() / draws,
              draw = item_number() % draws;
  if (cloud >= p.clouds) return;
  p.apply(cloud, draw, static_cast<int>(smaller<Index>(4, p.count - 4 * draw)),
          static_cast<std::uint32_t>(*p.step));
}

}  // namespace

void run(const Dropout& p, const Launch& launch) {
  start(launch, "dropout", dropout_kernel, blocks_for(p.clouds * ceil_div(p.count, 4)), p);
}

}  // namespace pcssl
