// The k nearest points of every point, without an N x N matrix.
#pragma once

#include "common/launch.h"

namespace pcssl {

// Up to this many channels, distances come from differences, which are exact at any offset.
// Wider clouds are centred and go through a matrix product.
constexpr Index kMostDirectChannels = 4;

// Left out of the centre, a point that is not finite spoils only its own distances.
template <class T>
PCSSL_SHARED T finite_or_zero(T value) {
  return value - value == 0 ? value : T{};
}

// Puts the point itself first, and fills the places that distances which are not finite left open.
PCSSL_SHARED void complete_row(Index* row, Index self, Index filled, Index k) {
  row[0] = self;
  for (Index point = 0; filled < k; ++point) {
    bool listed = false;
    for (Index i = 0; i < filled; ++i) listed |= row[i] == point;
    if (!listed) row[filled++] = point;
  }
}

struct Knn {
  const float* x;  // (B, N, C)
  Index clouds, points, channels, k;
  bool rounded;      // whether wide clouds may be rounded to float16 first
  Index* neighbors;  // (B, N, k): the point itself, then nearest first, ties by lower index
};
void run(const Knn&, const Launch&);

}  // namespace pcssl
