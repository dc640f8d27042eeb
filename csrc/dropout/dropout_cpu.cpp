#include "common/parallel.h"
#include "dropout/dropout.h"

namespace pcssl {
namespace {

constexpr Index kDrawsPerTask = 8192;

void apply_draws(const Dropout p, Index cloud, Index begin, Index end) {
  const auto step = static_cast<std::uint32_t>(*p.step);
  const auto whole = static_cast<std::int32_t>(smaller(end, p.count / 4));
#pragma GCC ivdep
  for (auto draw = static_cast<std::int32_t>(begin); draw < whole; ++draw)
    p.apply(cloud, draw, 4, step);
  if (whole < end) p.apply(cloud, whole, p.count % 4, step);
}

}  // namespace

void run(const Dropout& p, const Launch& launch) {
  const Index draws = ceil_div(p.count, 4), parts = ceil_div(draws, kDrawsPerTask);
  parallel_for(launch, p.clouds * parts, [&](Index task) {
    const Index begin = task % parts * kDrawsPerTask;
    apply_draws(p, task / parts, begin, smaller(draws, begin + kDrawsPerTask));
  });
}

}  // namespace pcssl
