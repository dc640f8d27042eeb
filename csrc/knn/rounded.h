// A wide cloud, centred, scaled and rounded to 16-bit integers, whose products are exact and twice
// as fast as those of floats.
#pragma once

#include <cmath>

#include "knn/blocks.h"
#include "matmul/tile.h"

namespace pcssl {

// A number format for multiply_panel: pairs of integers, with sums in the bits of floats.
struct Int16 : Float32 {
  static PCSSL_INLINE Floats multiply_add(Floats sum, Floats a, Floats b) {
#if defined(PCSSL_AVX512)
    const auto products = _mm512_madd_epi16(_mm512_castps_si512(a), _mm512_castps_si512(b));
#elif defined(PCSSL_AVX2)
    const auto products = _mm256_madd_epi16(_mm256_castps_si256(a), _mm256_castps_si256(b));
#elif defined(PCSSL_SSE2)
    const auto products = _mm_madd_epi16(_mm_castps_si128(a), _mm_castps_si128(b));
#else
    const auto low = [](Floats word) { return ((bits_of(word) & 0xFFFF) ^ 0x8000) - 0x8000; };
    const Ints products = low(a) * low(b) + (bits_of(a) >> 16) * (bits_of(b) >> 16);
#endif
    return with_bits(bits_of(sum) + reinterpret_cast<Ints>(products));
  }
};

#ifdef PCSSL_AVX512
struct FusedInt16 : Float32 {
  static PCSSL_INLINE Floats multiply_add(Floats sum, Floats a, Floats b) {
    asm("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
  }
};
#endif

class RoundedCloud {
 public:
  // Its points are numbered by their places in `order`.
  RoundedCloud(const Matrix& x, const Blocks& order, const Team& team) {
    thread_local Scratch<float> row_scratch, panel_scratch, largest_scratch;
    thread_local Scratch<std::int32_t> square_scratch;
    const Index channels = x.columns, words = ceil_div(channels, 2),
                panels = round_up(x.rows, kBlock) / kPanel;
    const Index stride = round_up(channels, kLanes) / 2;
    const float* const centre = order.centre();
    float* const largest = largest_scratch.reserve(panels);
    // The greatest length that measured(point, channel, centred values) has for any point.
    const auto longest = [&](auto measured) {
      team.for_each(panels, 4, [&](Index panel) {
        float most = 0;
        for (Index point = panel * kPanel; point < (panel + 1) * kPanel; ++point) {
          const float* const row = x.at(*order.ids(point), 0);
          Floats squares{};
          for_each_vector(channels, [&](Index c, Index lanes) PCSSL_LAMBDA {
            const Floats value = measured(point, c, load(row + c, lanes) - load(centre + c, lanes));
            squares += value * value;
          });
          most = larger(most, sum_of_lanes(squares));
        }
        largest[panel] = most;
      });
      return std::sqrt(*std::max_element(largest, largest + panels));
    };

    const float radius = longest([](Index, Index, Floats centred) PCSSL_LAMBDA { return centred; });
    if (!(radius > 1e-12f && radius < 1e12f)) return;
    // Half a squared distance then stays below kFarthest.
    const float scale = (32000 - std::sqrt(static_cast<float>(channels)) / 2) / radius;
    unit_ = 2 / (scale * scale);
    float* const rows = row_scratch.reserve(panels * kPanel * stride);
    error_ = longest([=](Index point, Index c, Floats centred) PCSSL_LAMBDA {
      using Shorts = std::int16_t __attribute__((vector_size(2 * kLanes)));
      constexpr float kShift = 0x1.8p23f;  // the sum's lowest bits are the nearest integer
      const Floats shifted = centred * scale + kShift;
      store(rows + point * stride + c / 2, __builtin_convertvector(bits_of(shifted), Shorts));
      return centred * scale - (shifted - kShift);
    });
    rows_ = {rows, panels * kPanel, words, stride, 1};

    panels_ = Panels::reserve<Float32>(rows_.transposed(), panel_scratch);
    half_squares_ = square_scratch.reserve(rows_.rows);
    team.for_each(panels, 4, [&](Index panel) {
      panels_.fill<Float32>(rows_.transposed(), panel);
      for (Index lane = 0; lane < kPanel; lane += kLanes) {
        Floats squares{};
        for (Index word = 0; word < words; ++word) {
          const Floats value = load(panels_[panel] + word * kPanel + lane);
          squares = Int16::multiply_add(squares, value, value);
        }
        store(half_squares_ + panel * kPanel + lane, (bits_of(squares) + 1) >> 1);
      }
    });
  }

  // False where the cloud is too large or too small to scale.
  bool usable() const { return unit_ > 0; }
  // The squared distance that 1 stands for.
  float unit() const { return unit_; }

  // No pair whose shadows are these squares apart has a lower rounded distance. For any d,
  // (d - 2 e)^2 is at least 0.99 d^2 - 400 e^2, and another 1% is for the shadows' own error.
  PCSSL_INLINE Ints at_least(Floats squares) const {
    return __builtin_convertvector(squares * (0.98f / unit_) - 200 * (error_ + 1) * (error_ + 1),
                                   Ints);
  }

  // The lanes where the pairs at rounded distances `near` and `far` may truly be in either order.
  // Each of four points has moved by up to error_, so the root of a half square by 2 sqrt(2) of it
  // in all, and `near` may be short by its `lost` bits.
  PCSSL_INLINE unsigned may_swap(Ints near, Ints far, std::int32_t lost) const {
    const Floats root = square_root(__builtin_convertvector(far, Floats));
    const Floats doubt = 5.66f * (error_ + 0.05f) * root + static_cast<float>(lost + 3);
    return greater_bits(doubt, __builtin_convertvector(far - near, Floats));
  }

  // Rounded distances, as half their squares, from `count` points to the kPanel from `column` on,
  // in rows kBlock apart.
  void distances(Index first, Index count, Index column, std::int32_t* to) const {
    const Index panel = column / kPanel;
    const std::int32_t *own = half_squares_ + first, *other = half_squares_ + column;
    const auto finish = [=](Index row, const auto& tile) PCSSL_LAMBDA {
      for_each_sum(tile, [&](int r, int v, Floats sum) PCSSL_LAMBDA {
        store(to + (row + r) * kBlock + v * kLanes,
              own[row + r] + load<Ints>(other + v * kLanes) - bits_of(sum));
      });
    };
    const Matrix a = rows_.block(first, 0, count, rows_.columns);
#ifdef PCSSL_AVX512
    if (__builtin_cpu_supports("avx512vnni")) {
      return multiply_panel<FusedInt16>(a, panels_[panel], finish);
    }
#endif
    multiply_panel<Int16>(a, panels_[panel], finish);
  }

 private:
  float unit_ = 0;
  float error_ = 0;  // the farthest that rounding has moved a point
  Matrix rows_{};    // as words
  Panels panels_{};
  std::int32_t* half_squares_ = nullptr;
};

}  // namespace pcssl
