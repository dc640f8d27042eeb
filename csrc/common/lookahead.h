// Fetches the next block's memory a few lines at a time, while a product keeps the core busy.
#pragma once

#include "common/launch.h"

namespace pcssl {

class Lookahead {
 public:
  // The regions added are spread over this many calls of step.
  explicit Lookahead(Index steps) : steps_(steps) {}

  // The first `rows` rows of a matrix, or that many of those that are `listed`.
  void add(const float* data, Index rows, Index columns, Index stride,
           const Index* listed = nullptr) {
    if (rows <= 0 || count_ == kMostRegions) return;
    if (columns == stride && !listed) columns *= rows, rows = 1;
    regions_[count_++] = {data, listed, rows, columns, stride};
    floats_per_step_ += round_up(ceil_div(rows * columns, steps_), 16);
  }

  __attribute__((noinline)) void step() {
    Index row = row_, column = column_;
    for (Index budget = floats_per_step_; budget > 0 && next_ < count_;) {
      const Region& region = regions_[next_];
      const float* const from =
          region.data + (region.listed ? region.listed[row] : row) * region.stride;
      const Index end = smaller(region.columns, column + budget);
      for (budget -= end - column; column < end; column += 16)
        __builtin_prefetch(from + column, 0, 2);
      if (column < region.columns) break;
      column = 0;
      if (++row == region.rows) row = 0, ++next_;
    }
    row_ = row, column_ = column;
  }

 private:
  static constexpr int kMostRegions = 16;

  struct Region {
    const float* data;
    const Index* listed;
    Index rows, columns, stride;
  };
  Region regions_[kMostRegions];
  int count_ = 0, next_ = 0;
  Index steps_, floats_per_step_ = 0, row_ = 0, column_ = 0;
};

}  // namespace pcssl
