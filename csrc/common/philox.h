// Philox4x32-10 (Salmon et al., 2011): random words as a pure function of a key and a counter.
#pragma once

#include "common/launch.h"

namespace pcssl {

struct RandomWords {
  std::uint32_t word[4];

  // In [0, 1), and exact, so that every back end gets the same number.
  PCSSL_SHARED float uniform(int i) const {
    return static_cast<float>(static_cast<std::int32_t>(word[i] >> 8)) * 0x1p-24f;
  }
  PCSSL_SHARED Index below(int i, Index bound) const {
    return static_cast<Index>(word[i] * static_cast<std::uint64_t>(bound) >> 32);
  }
};

PCSSL_SHARED RandomWords philox(std::uint64_t seed, std::uint32_t c0, std::uint32_t c1,
                                std::uint32_t c2, std::uint32_t c3) {
  auto k0 = static_cast<std::uint32_t>(seed), k1 = static_cast<std::uint32_t>(seed >> 32);
#ifndef __CUDACC__
#pragma GCC unroll 10
#endif
  for (int round = 0; round < 10; ++round, k0 += 0x9E3779B9u, k1 += 0xBB67AE85u) {
    const std::uint64_t first = std::uint64_t{0xD2511F53u} * c0;
    const std::uint64_t second = std::uint64_t{0xCD9E8D57u} * c2;
    c0 = static_cast<std::uint32_t>(second >> 32) ^ c1 ^ k0;
    c1 = static_cast<std::uint32_t>(second);
    c2 = static_cast<std::uint32_t>(first >> 32) ^ c3 ^ k1;
    c3 = static_cast<std::uint32_t>(first);
  }
  return {{c0, c1, c2, c3}};
}

}  // namespace pcssl
