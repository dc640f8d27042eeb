// Dropout keyed by seed, step, stream and place in the global batch.
#pragma once

#include "common/philox.h"

namespace pcssl {

struct Dropout {
  const float* x;  // (B, count)
  Index clouds, count;
  float rate;
  std::uint64_t seed;
  const Index* step;
  std::uint32_t stream;
  Index first_position;
  float* out;

  // Up to four values of a cloud from 4 * draw on, given the step's number.
  PCSSL_SHARED void apply(Index cloud, Index draw, int values, std::uint32_t number) const {
    const RandomWords words = philox(seed, static_cast<std::uint32_t>(draw), stream,
                                     static_cast<std::uint32_t>(first_position + cloud), number);
    const Index at = cloud * count + 4 * draw;
    const float gain = 1 / (1 - rate);
    const auto one = [&](int i) {
      out[at + i] = x[at + i] * (words.uniform(i) >= rate ? gain : 0);
    };
    one(0);
    if (values > 1) one(1);
    if (values > 2) one(2);
    if (values > 3) one(3);
  }
};
void run(const Dropout&, const Launch&);

}  // namespace pcssl
