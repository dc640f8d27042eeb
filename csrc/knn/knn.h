// The k nearest points of every point, without an N x N matrix.
#pragma once

#include "common/launch.h"

namespace pcssl {

// Up to this many channels, distances come from differences, which are exact at any offset.
// Wider clouds are centred and scored by x_i.x_j - |x_j|^2 / 2, a matrix product.
constexpr Index kMostDirectChannels = 4;

struct Knn {
  const float* x;  // (B, N, C)
  Index clouds, points, channels, k;
  Index* neighbors;  // (B, N, k): the point itself, then nearest first, ties by lower index
};
void run(const Knn&, const Launch&);

}  // namespace pcssl
