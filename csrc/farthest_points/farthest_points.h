// Farthest-point sampling. CPU only: it prepares data, and no network calls it.
#pragma once

#include "common/launch.h"

namespace pcssl {

struct FarthestPoints {
  const float* xyz;  // (B, N, 3)
  Index clouds, points, count;
  // (B, count), distinct: point 0, then each time the one farthest from those chosen, ties by
  // lower index. A point that is not finite counts as lying on a chosen one.
  Index* chosen;
};
void run(const FarthestPoints&, const Launch&);

}  // namespace pcssl
