#include <algorithm>

#include "common/parallel.h"
#include "common/simd.h"
#include "moments/moments.h"

namespace pcssl {
namespace {

constexpr Index kWidth = kLanes / 2;  // doubles in a vector
constexpr int kVectors = 4;           // independent chains, to hide the latency of each
constexpr Index kBlock = kVectors * kWidth;
constexpr Index kFeaturesPerTask = 128;

// z standardised, with sample b's feature d at b * sample_stride + d * feature_stride.
const double* standardize(const float* z, Index samples, Index features, Index sample_stride,
                          Index feature_stride, Index size, const Launch& launch) {
  thread_local Scratch<double> scratch;
  double* const out = scratch.reserve(size);
  std::fill_n(out, size, 0.0);
  parallel_ranges(launch, features, kFeaturesPerTask, [&](Index begin, Index end) {
    for (Index d = begin; d < end; ++d) {
      const Feature feature(z + d, samples, features);
      for (Index b = 0; b < samples; ++b) out[b * sample_stride + d * feature_stride] = feature[b];
    }
  });
  return out;
}

// The pairs of sample b with the block of samples from `first`, and their mirror images.
template <class Order>
void sweep_pairs(const MixedMoments& p, Order order, const double* z, Index stride, Index b,
                 Index first) {
  Doubles e[kVectors][Order::kCapacity] = {};
  for (Index d = 0; d < p.features; ++d, z += stride) {
    PCSSL_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      include_factor(e[v], order, z[b] * load<Doubles>(z + first + v * kWidth));
    }
  }
  double found[Order::kCapacity][kBlock];
  for (int r = 0; r < order; ++r) {
    PCSSL_UNROLL
    for (int v = 0; v < kVectors; ++v) store(found[r] + v * kWidth, e[v][r]);
  }
  for (Index c = first; c < smaller(first + kBlock, b + 1); ++c) {
    for (int r = 0; r < order; ++r) {
      p.polynomials[(b * p.samples + c) * order + r] = found[r][c - first];
      p.polynomials[(c * p.samples + b) * order + r] = found[r][c - first];
    }
  }
}

// The gradient at a block of standardised features, for every sample, as rows of kBlock. Each pair
// counts twice, as (b, c) and as (c, b).
template <class Order>
void differentiate_block(const MixedMomentsGradient& p, Order order, const double* coefficients,
                         const double* z, Index stride, Index first, double* out) {
  for (Index b = 0; b < p.samples; ++b, out += kBlock) {
    const double* const own = z + b * stride;
    Doubles sums[kVectors] = {};
    for (Index c = 0; c < p.samples; ++c, coefficients += order) {
      const double* const other = z + c * stride;
      if (order > kHighestSafeOrder) {
        for (Index i = 0, d = first; i < kBlock && d < p.features; ++i, ++d) {
          sums[i / kWidth][i % kWidth] +=
              other[d] * checked_slope(coefficients, p.weights, order, own, other, p.features, d);
        }
        continue;
      }
      PCSSL_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const Doubles value = load<Doubles>(other + first + v * kWidth);
        const Doubles u = value * load<Doubles>(own + first + v * kWidth);
        sums[v] += value * slope_at(coefficients, order, u);
      }
    }
    PCSSL_UNROLL
    for (int v = 0; v < kVectors; ++v) store(out + v * kWidth, 2 * sums[v]);
  }
}

// Whole blocks, and one cache line more so that rows do not compete for a cache set.
Index padded(Index count) { return round_up(count, kBlock) + 8; }

}  // namespace

void run(const MixedMoments& p, const Launch& launch) {
  const Index stride = padded(p.samples);
  const double* z = standardize(p.z, p.samples, p.features, 1, stride, p.features * stride, launch);
  with_order(p.order, [&](auto order) {
    // Neighbouring tasks share a block of samples, which then stays in cache.
    parallel_for(launch, ceil_div(p.samples, kBlock) * p.samples, [&](Index task) {
      const Index first = task / p.samples * kBlock, b = task % p.samples;
      if (first <= b) sweep_pairs(p, order, z, stride, b, first);
    });
  });
}

void run(const MixedMomentsGradient& p, const Launch& launch) {
  thread_local Scratch<double> scratch;
  const Index stride = padded(p.features), pairs = p.samples * p.samples;
  const double* z = standardize(p.z, p.samples, p.features, stride, 1, p.samples * stride, launch);
  double* const coefficients = scratch.reserve(pairs * p.order);
  with_order(p.order, [&](auto order) {
    parallel_ranges(launch, pairs, 4096, [&](Index begin, Index end) {
      for (Index at = begin * order; at < end * order; at += order) {
        for (int m = 0; m < order; ++m) {
          coefficients[at + m] = slope_coefficient(p.polynomials + at, p.weights, order, m);
        }
      }
    });
    parallel_ranges(launch, p.features, kBlock, [&](Index first, Index end) {
      thread_local Scratch<double> block_scratch;
      double* const gradient = block_scratch.reserve(p.samples * kBlock);
      differentiate_block(p, order, coefficients, z, stride, first, gradient);
      for (Index d = first; d < end; ++d) {
        const auto at = [&](Index b) { return gradient[b * kBlock + d - first]; };
        Feature(p.z + d, p.samples, p.features).pull_back(p.samples, at, p.out + d);
      }
    });
  });
}

void run(const Invariance& p, const Launch& launch) {
  parallel_ranges(launch, p.features, kFeaturesPerTask, [&](Index begin, Index end) {
    for (Index d = begin; d < end; ++d) invariance_of_feature(p, d);
  });
}

}  // namespace pcssl
