#pragma once

#include "cuda_runtime.h"

using __half = _Float16;

inline __half __float2half_rn(float value) { return static_cast<__half>(value); }
inline float __half2float(__half value) { return value; }
inline std::uint16_t __half_as_ushort(__half value) { return emulator::as<std::uint16_t>(value); }

namespace emulator {

// ldmatrix.m8n8.x4.
inline void load_quarters(bool transpose, const std::uint16_t* line, std::uint32_t (&pairs)[4]) {
  if (reinterpret_cast<std::uintptr_t>(line) % 16) std::abort();
  std::array<std::uint16_t, 8> own;
  std::copy_n(line, 8, own.begin());
  const auto of_lane = exchange(own, __LINE__);
  const int quad = threadIdx.x % kLanes / 4, first = threadIdx.x % 4 * 2;
  for (int quarter = 0; quarter < 4; ++quarter) {
    const auto value = [&](int i) -> std::uint32_t {
      return transpose ? of_lane(8 * quarter + i)[quad] : of_lane(8 * quarter + quad)[i];
    };
    pairs[quarter] = value(first) | value(first + 1) << 16;
  }
}

// mma.m16n8k16, with the lanes' shares as the PTX manual lays them out.
inline void multiply(bool bfloat16, float (&sums)[4], const std::uint32_t (&a)[4],
                     const std::uint32_t (&b)[2]) {
  struct Offer {
    float a[4][2], b[2][2];
  } own;
  const auto value = [=](std::uint32_t pair, int which) -> float {
    const std::uint16_t bits = pair >> 16 * which;
    return bfloat16 ? as<float>(std::uint32_t{bits} << 16) : float{as<__half>(bits)};
  };
  for (int i = 0; i < 8; ++i) own.a[i / 2][i % 2] = value(a[i / 2], i % 2);
  for (int i = 0; i < 4; ++i) own.b[i / 2][i % 2] = value(b[i / 2], i % 2);
  const auto of_lane = exchange(own, __LINE__);
  const int quad = threadIdx.x % kLanes / 4, place = threadIdx.x % 4;
  double totals[4] = {sums[0], sums[1], sums[2], sums[3]};
  for (int lane = 0; lane < 4; ++lane) {
    const Offer rows = of_lane(4 * quad + lane);
    for (int column = 0; column < 2; ++column) {
      const Offer right = of_lane(4 * (2 * place + column) + lane);
      for (int row = 0; row < 2; ++row) {
        for (int i = 0; i < 4; ++i)
          totals[2 * row + column] += rows.a[i / 2 * 2 + row][i % 2] * right.b[i / 2][i % 2];
      }
    }
  }
  std::copy(totals, totals + 4, sums);
}

}  // namespace emulator
