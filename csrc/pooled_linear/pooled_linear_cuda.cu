#include "common/inversion.cuh"
#include "norm/norm.cuh"
#include "pooled_linear/pooled_linear.h"

namespace pcssl {
namespace {

constexpr Index kPointsPerSum = 64 * kDown;    // summed in float32 before float64 takes over
constexpr Index kGradientPoints = 16 * kDown;  // of one block
constexpr int kBatchBytes = 64;                // that a thread loads at once
constexpr Index kMostScannedChannels = 128;

// A block's part is one cloud.
template <int V, class T>
__global__ void pool_kernel(const PoolOf<T> p) {
  __shared__ float best_value[kDown][kAcross * V];
  __shared__ int best_point[kDown][kAcross * V];
  const Index channels = p.activation.channels, plane = p.clouds * channels;
  const Patch<V> patch(channels);
  const T* const y = p.y + patch.part * p.points * channels;
  double totals[3][V] = {};
  if (patch.active) {
    const Channels<V> own(p.activation, patch.channel);
    Pooling<float, int> state[V];
    PCSSL_EACH(v, V) state[v] = {-INFINITY, {}, 0};
    for (Index first = 0; first < p.points; first += kPointsPerSum) {
      const auto end = static_cast<int>(smaller(p.points, first + kPointsPerSum));
      for_rows<kBatchBytes / 4 / sizeof(T)>(
          static_cast<int>(first) + patch.down, end,
          [&](int point) { return load<V>(y + point * channels + patch.channel); },
          [&](int point, const Pack<V, T>& row) {
            PCSSL_EACH(v, V) state[v].add(own.channel[v], widened(row[v]), point);
          });
      PCSSL_EACH(v, V) PCSSL_EACH(i, 3) totals[i][v] += state[v].sums[i], state[v].sums[i] = 0;
    }
    PCSSL_EACH(v, V) {
      best_value[patch.down][patch.across * V + v] = state[v].best;
      best_point[patch.down][patch.across * V + v] = state[v].point;
    }
  }
  // The barriers in here publish the two tables as well.
  PCSSL_EACH(i, 3) {
    float* const means = p.pooled + (i + 1) * plane + patch.part * channels;
    sum_down(patch, channels, totals[i],
             [&](Index c, double total) { means[c] = static_cast<float>(total / p.points); });
  }
  const int column = threadIdx.x;
  const Index c = patch.channel - patch.across * V + column;
  if (column >= kAcross * V || c >= channels) return;
  float best = best_value[0][column];
  int point = best_point[0][column];
  for (int row = 1; row < kDown; ++row) {
    const float value = best_value[row][column];
    if (value > best || (value == best && best_point[row][column] < point)) {
      best = value, point = best_point[row][column];
    }
  }
  p.argmax[patch.part * channels + c] = point;
  p.pooled[patch.part * channels + c] = widened(y[point * channels + c]);
}

template <int V, class T>
__global__ void pool_gradient_kernel(const PoolGradient<T> p) {
  const Index channels = p.activation.channels, parts = ceil_div(p.points, kGradientPoints);
  const Patch<V> patch(channels);
  if (!patch.active) return;
  const Index cloud = patch.part / parts, first = patch.part % parts * kGradientPoints;
  const Channels<V> own(p.activation, patch.channel, p.corrections);
  const float* const at_max = p.gradient + cloud * 2 * channels + patch.channel;
  float if_lost[V], if_won[V];
  int winner[V];
  PCSSL_EACH(v, V) {
    if_lost[v] = at_max[channels + v] / static_cast<float>(p.points);
    if_won[v] = if_lost[v] + at_max[v];
    winner[v] = p.argmax[cloud * channels + patch.channel + v];
  }
  const Index origin = cloud * p.points * channels + patch.channel;
  for_rows<kBatchBytes / 4 / sizeof(T)>(
      static_cast<int>(first) + patch.down,
      static_cast<int>(smaller(p.points, first + kGradientPoints)),
      [&](int point) { return load<V>(p.y + origin + point * channels); },
      [&](int point, const Pack<V, T>& row) {
        Pack<V> y, gradient;
        PCSSL_EACH(v, V)
        y[v] = widened(row[v]), gradient[v] = winner[v] == point ? if_won[v] : if_lost[v];
        store_floats(p.out + origin + point * channels, own.input_gradients(y, gradient));
      });
}

// Each point gathers from the channels that it has won. With few channels, as in an edge block,
// looking through all of them is cheaper than listing them first.
template <int V>
__global__ void winner_input_kernel(const WinnerGradient p, const Inversion wins,
                                    std::int32_t* bad_index) {
  const Patch<V> patch(p.depth);
  const Index row = patch.part * kDown + patch.down, cloud = row / p.points, point = row % p.points;
  if (!patch.active || cloud >= p.clouds) return;
  float* const out = p.x_gradient + row * p.depth + patch.channel;
  Pack<V> total = load<V>(out);
  PCSSL_EACH(v, V) total[v] += p.offset[patch.channel + v];
  const auto add = [&](Index c) {
    const auto weight = load<V>(p.weight + c * p.depth + patch.channel);
    PCSSL_EACH(v, V) total[v] += p.gradient[cloud * p.channels + c] * weight[v];
  };
  if (wins.starts) {
    const int* const end = wins.begin(cloud, point + 1);
    for (const int* c = wins.begin(cloud, point); c < end; ++c) add(*c);
  } else {
    for (int c = 0; c < p.channels; ++c) {
      if (clamped(p.argmax[cloud * p.channels + c], p.points, bad_index) == point) add(c);
    }
  }
  store(out, total);
}

// A block's part is one channel, whose winners its rows of threads share out.
template <int V>
__global__ void winner_weight_kernel(const WinnerGradient p) {
  const Patch<V> patch(p.depth);
  float sum[V] = {};
#pragma unroll 4
  for (Index cloud = patch.active ? patch.down : p.clouds; cloud < p.clouds; cloud += kDown) {
    const Index at = cloud * p.channels + patch.part, point = nearest_valid(p.argmax[at], p.points);
    const auto x = load<V>(p.x + (cloud * p.points + point) * p.depth + patch.channel);
    PCSSL_EACH(v, V) sum[v] += p.gradient[at] * x[v];
  }
  double sums[V];
  PCSSL_EACH(v, V) sums[v] = sum[v];
  sum_down(patch, p.depth, sums, [&](Index column, double total) {
    p.weight_gradient[patch.part * p.depth + column] += static_cast<float>(total);
  });
}

template <class T>
void pool(const PoolOf<T>& p, const Launch& launch) {
  const auto begin = [&](auto width) {
    constexpr int V = decltype(width)::value;
    start(launch, "pool", pool_kernel<V, T>, Patch<V>::blocks(p.clouds, p.activation.channels), p);
  };
  with_pack_width(begin, p.activation.channels, p.y);
}

}  // namespace

void run(const Pool& p, const Launch& launch) { pool(p, launch); }
void run(const PoolOf<Rounded>& p, const Launch& launch) { pool(p, launch); }

template <class T>
void run(const PoolGradient<T>& p, const Launch& launch) {
  const Index parts = p.clouds * ceil_div(p.points, kGradientPoints);
  const auto begin = [&](auto width) {
    constexpr int V = decltype(width)::value;
    start(launch, "pool_gradient", pool_gradient_kernel<V, T>,
          Patch<V>::blocks(parts, p.activation.channels), p);
  };
  with_pack_width(begin, p.activation.channels, p.y, p.out);
}
template void run(const PoolGradient<float>&, const Launch&);
template void run(const PoolGradient<Rounded>&, const Launch&);

void run(const WinnerGradient& p, const Launch& launch) {
  // Groups of 256 make an entry the channel's own number.
  const Inversion wins = p.channels <= kMostScannedChannels
                             ? Inversion{}
                             : invert(launch, p.argmax, p.clouds, p.channels, 256, p.points);
  const auto begin = [&](auto width) {
    constexpr int V = decltype(width)::value;
    start(launch, "winner_gradient", winner_input_kernel<V>,
          Patch<V>::blocks(ceil_div(p.clouds * p.points, kDown), p.depth), p, wins,
          launch.bad_index);
    start(launch, "winner_gradient", winner_weight_kernel<V>, Patch<V>::blocks(p.channels, p.depth),
          p);
  };
  with_pack_width(begin, p.depth, p.x, p.weight, p.x_gradient);
}

}  // namespace pcssl
