#include "norm/norm_cpu.h"
#include "pooled_linear/pooled_linear.h"

namespace pcssl {
namespace {

constexpr Index kRowsAtOnce = 4;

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

void differentiate_rows(const PoolGradient p, Index cloud, Index begin, Index end) {
  const Index channels = p.activation.channels;
  const float* const at_max = p.gradient + cloud * 2 * channels;
  const float share = 1.0f / static_cast<float>(p.points);
  for (Index row = begin; row < end; row += kRowsAtOnce) {
    for_each_vector(channels, [&](Index c, Index lanes) PCSSL_LAMBDA {
      const ReadLanes read{lanes};
      const auto channel = p.activation.channel(c, read);
      const auto correction = p.activation.correction(p.corrections, c, read);
      const Floats if_lost = read(at_max + channels + c) * share;
      const Floats if_won = if_lost + read(at_max + c);
      const Ints winner = load<Ints>(p.argmax + cloud * channels + c, lanes);
      for (Index point = row; point < smaller(end, row + kRowsAtOnce); ++point) {
        const Index at = (cloud * p.points + point) * channels + c;
        const Floats gradient = winner == splat_int(point) ? if_won : if_lost;
        store(p.out + at, input_gradient(channel, correction, read(p.y + at), gradient), lanes);
      }
    });
  }
}

PCSSL_INLINE void add_scaled(float* to, float factor, const float* from, Index count) {
  for_each_vector(count, [&](Index i, Index lanes) PCSSL_LAMBDA {
    store(to + i, load(to + i, lanes) + factor * load(from + i, lanes), lanes);
  });
}

void add_to_winners(const WinnerGradient p, Index cloud) {
  float* const rows = p.x_gradient + cloud * p.points * p.depth;
  for (Index point = 0; point < p.points; ++point)
    add_scaled(rows + point * p.depth, 1, p.offset, p.depth);
  for (Index c = 0, at = cloud * p.channels; c < p.channels; ++c, ++at) {
    add_scaled(rows + p.argmax[at] * p.depth, p.gradient[at], p.weight + c * p.depth, p.depth);
  }
}

void add_winners_to_weights(const WinnerGradient p, Index begin, Index end) {
  for (Index cloud = 0; cloud < p.clouds; ++cloud) {
    for (Index c = begin, at = cloud * p.channels + begin; c < end; ++c, ++at) {
      add_scaled(p.weight_gradient + c * p.depth, p.gradient[at],
                 p.x + (cloud * p.points + p.argmax[at]) * p.depth, p.depth);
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

void run(const PoolGradient& p, const Launch& launch) {
  const Index grain = round_up(rows_per_task(p.activation.channels), kRowsAtOnce);
  const Index parts = ceil_div(p.points, grain);
  parallel_for(launch, p.clouds * parts, [&](Index task) {
    const Index begin = task % parts * grain;
    differentiate_rows(p, task / parts, begin, smaller(p.points, begin + grain));
  });
}

void run(const WinnerGradient& p, const Launch& launch) {
  require_indices(launch, "argmax", p.argmax, p.clouds * p.channels, p.points);
  parallel_ranges(launch, p.clouds, rows_per_task(p.points * p.depth), [&](Index begin, Index end) {
    for (Index cloud = begin; cloud < end; ++cloud) add_to_winners(p, cloud);
  });
  const Index grain = ceil_div(p.channels, parts_per_task(launch, 2));
  parallel_ranges(launch, p.channels, smaller<Index>(grain, 64),
                  [&](Index begin, Index end) { add_winners_to_weights(p, begin, end); });
}

}  // namespace pcssl
