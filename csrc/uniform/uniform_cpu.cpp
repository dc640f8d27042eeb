#include "common/parallel.h"
#include "uniform/uniform.h"

namespace pcssl {

void run(const Uniform& p, const Launch& launch) {
  parallel_ranges(launch, ceil_div(p.count, 4), 4096, [p](Index begin, Index end) {
    for (Index draw = begin; draw < end; ++draw) p.fill(draw);
  });
}

}  // namespace pcssl
