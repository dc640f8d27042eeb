#include "norm/norm_cpu.h"
#include "pooled_linear/pooled_linear.h"

namespace pcssl {
namespace {

using Running = Pooling<Floats, Ints>;

// Channels [first, first + width) of one cloud, with rows as the outer loop to read in order.
void pool_channels(const Pool p, Index cloud, Index first, Index width) {
  thread_local Scratch<Running> running_scratch;
  thread_local Scratch<double> total_scratch;
  const Index channels = p.activation.channels;
  const float* const y = p.y + cloud * p.points * channels + first;
  Running* const running = running_scratch.reserve(ceil_div(width, kLanes));
  double* const totals = total_scratch.reserve(3 * width);
  std::fill_n(running, ceil_div(width, kLanes), Running{splat(-kInfinity), {}, {}});
  std::fill_n(totals, 3 * width, 0.0);

  for (Index row = 0; row < p.points; row += kRowsAtOnce) {
    const Index last = smaller(p.points, row + kRowsAtOnce);
    const bool flush = last % kRowsPerSum == 0 || last == p.points;
    for_each_vector(width, [&](Index c, Index lanes) PCSSL_LAMBDA {
      const auto channel = p.activation.channel(first + c, ReadLanes{lanes});
      Running state = running[c / kLanes];
      for (Index point = row; point < last; ++point) {
        state.add(channel, load(y + point * channels + c, lanes), splat_int(point));
      }
      if (flush) {
        PCSSL_UNROLL
        for (int i = 0; i < 3; ++i) {
          add_lanes(totals + i * width + c, state.sums[i], lanes);
          state.sums[i] = Floats{};
        }
      }
      running[c / kLanes] = state;
    });
  }

  for (Index c = 0; c < width; ++c) {
    const Index at = cloud * channels + first + c, plane = p.clouds * channels;
    p.argmax[at] = running[c / kLanes].point[c % kLanes];
    p.pooled[at] = y[p.argmax[at] * channels + c];
    for (int i = 0; i < 3; ++i) {
      p.pooled[(i + 1) * plane + at] = static_cast<float>(totals[i * width + c] / p.points);
    }
  }
}

}  // namespace

void run(const Pool& p, const Launch& launch) {
  const Index channels = p.activation.channels;
  const Index width = round_up(ceil_div(channels, parts_per_task(launch, p.clouds)), 4 * kLanes);
  const Index parts = ceil_div(channels, width);
  parallel_for(launch, p.clouds * parts, [&](Index task) {
    const Index first = task % parts * width;
    pool_channels(p, task / parts, first, smaller(width, channels - first));
  });
}

}  // namespace pcssl
