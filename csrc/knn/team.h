// The threads that work on one cloud. A team of one skips OpenMP, whose nested regions cost a
// small cloud more than some of its steps.
#pragma once

#include "common/parallel.h"

namespace pcssl {

class Team {
 public:
  Team() = default;
  explicit Team(const Launch& launch) : launch_(&launch) {}

  Index size() const { return launch_ ? launch_->threads : 1; }

  // Runs body(task) for every task. A thread takes `grain` at a time.
  template <class Body>
  void for_each(Index tasks, Index grain, Body body) const {
    const auto range = [&](Index begin, Index end) {
      for (Index task = begin; task < end; ++task) body(task);
    };
    launch_ ? parallel_ranges(*launch_, tasks, grain, range) : range(0, tasks);
  }

 private:
  const Launch* launch_ = nullptr;
};

}  // namespace pcssl
