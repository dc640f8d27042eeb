// The running maxima of a product's columns over the rows of one cloud.
#pragma once

#include "matmul/tile.h"

namespace pcssl {

// Of one panel. A NaN takes the lead and keeps it.
struct alignas(64) Leaders {
  float value[kPanel];
  std::int32_t point[kPanel];
};

// Multiplies every row, and compares in the registers.
template <class Format>
class FullSearch {
 public:
  static constexpr Index kLongestBlock = 150;

  FullSearch(const Matrix& w, const Launch& launch) : w_(pack_for_all_threads<Format>(w, launch)) {}

  void update(const Matrix& x, Index first_point, Leaders* all, Lookahead* ahead) const {
    const Matrix words = left_words<Format>(x);
    for (Index panel = 0; panel < w_.count; ++panel) {
      Leaders* const leaders = all + panel;
      multiply_panel<Format>(words, w_[panel], [=](Index row, const auto& tile) PCSSL_LAMBDA {
        PCSSL_UNROLL
        for (int v = 0; v < kPanelVectors; ++v) {
          Floats best = load(leaders->value + v * kLanes), any = tile.sums[0][v];
          Ints point = load<Ints>(leaders->point + v * kLanes);
          PCSSL_UNROLL
          for (int r = 0; r < tile.kRows; ++r) {
            const Floats value = tile.sums[r][v];
            point = value > best ? splat_int(first_point + row + r) : point;
            best = larger(best, value);
            if (r > 0) any += value;  // a NaN in any row shows in their sum
          }
          store(leaders->value + v * kLanes, any != any ? any : best);
          store(leaders->point + v * kLanes, point);
        }
        ahead->step();
      });
    }
  }

 private:
  Panels w_;
};

}  // namespace pcssl
