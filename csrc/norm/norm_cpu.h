// What the CPU kernels of the normalised layers share.
#pragma once

#include <algorithm>

#include "common/parallel.h"
#include "common/simd.h"
#include "norm/norm.h"

namespace pcssl {

constexpr Index kRowsPerSum = 64;  // summed in float32 before float64 takes over
constexpr Index kRowsAtOnce = 4;   // for each load of a channel's constants

struct ReadLanes {
  Index lanes;
  PCSSL_INLINE Floats operator()(const float* from) const { return load(from, lanes); }
};

// Rows to a task of an element-wise pass.
inline Index rows_per_task(Index channels) { return larger<Index>(1, 32768 / channels); }

PCSSL_INLINE void add_lanes(double* totals, Floats values, Index lanes) {
  for (Index lane = 0; lane < lanes; ++lane) totals[lane] += values[lane];
}

PCSSL_INLINE void add_unshifted_lanes(double* sums, double* squares, Floats shifted_sum,
                                      Floats shifted_squares, Floats pivot, Index count,
                                      Index lanes) {
  for (Index lane = 0; lane < lanes; ++lane) {
    add_unshifted(sums[lane], squares[lane], shifted_sum[lane], shifted_squares[lane], pivot[lane],
                  static_cast<double>(count));
  }
}

// Gives `parts` zeroed arrays of `size` to fill(first array), then adds them up in order.
template <class Fill>
void sum_parts(Index parts, Index size, double* total, Fill fill) {
  thread_local Scratch<double> scratch;  // one for each type of `fill`, so calls may nest
  double* const partial = scratch.reserve(parts * size);
  std::fill_n(partial, parts * size, 0.0);
  fill(partial);
  std::fill_n(total, size, 0.0);
  for (Index part = 0; part < parts; ++part) {
    for (Index i = 0; i < size; ++i) total[i] += partial[part * size + i];
  }
}

}  // namespace pcssl
