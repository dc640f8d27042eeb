// Fetches the next block's memory a few lines at a time, while a product keeps the core busy.
#pragma once

#include "common/launch.h"

namespace pcssl {

class Lookahead {
 public:
  // The regions added are spread over this many calls of step.
  explicit Lookahead(Index steps) : steps_(steps) {}

  void add(const float* data, Index rows, Index columns, Index stride) {
    if (rows <= 0 || count_ == kMostRegions) return;
    if (columns == stride) columns *= rows, rows = 1;
    regions_[count_++] = {data, rows, columns, stride, 0};
    floats_per_step_ += round_up(ceil_div(rows * columns, steps_), 16);
  }

  __attribute__((noinline)) void step() {
    for (Index budget = floats_per_step_; budget > 0 && next_ < count_;) {
      Region& region = regions_[next_];
      const Index end = smaller(region.columns, region.done + budget);
      for (Index i = region.done; i < end; i += 16) __builtin_prefetch(region.row + i, 0, 2);
      budget -= round_up(end - region.done, 16);
      region.done = end;
      if (end < region.columns) continue;
      region.row += region.stride, region.done = 0;
      next_ += --region.rows == 0;
    }
  }

 private:
  static constexpr int kMostRegions = 16;

  struct Region {
    const float* row;
    Index rows, columns, stride, done;
  };
  Region regions_[kMostRegions];
  int count_ = 0, next_ = 0;
  Index steps_, floats_per_step_ = 0;
};

}  // namespace pcssl
