#pragma once

#include "cuda_runtime.h"

struct __nv_bfloat16 {
  std::uint16_t bits;
};

inline __nv_bfloat16 __float2bfloat16_rn(float value) {
  const std::uint32_t bits = __float_as_uint(value);
  const std::uint32_t to_even = bits + 0x7FFF + (bits >> 16 & 1);
  return {static_cast<std::uint16_t>(value == value ? to_even >> 16 : 0x7FFF)};
}
inline std::uint16_t __bfloat16_as_ushort(__nv_bfloat16 value) { return value.bits; }
