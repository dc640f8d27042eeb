// Uniform random numbers that depend only on a seed, a step and a stream.
#pragma once

#include "common/philox.h"

namespace pcssl {

struct Uniform {
  std::uint64_t seed;
  const Index* step;
  std::uint32_t stream;
  Index count;
  float* out;  // (count)

  // Fills the four numbers from 4 * draw on.
  PCSSL_SHARED void fill(Index draw) const {
    const RandomWords words = philox(seed, static_cast<std::uint32_t>(draw), stream, 0,
                                     static_cast<std::uint32_t>(*step));
    for (int i = 0; i < 4; ++i) {
      if (4 * draw + i < count) out[4 * draw + i] = words.uniform(i);
    }
  }
};
void run(const Uniform&, const Launch&);

}  // namespace pcssl
