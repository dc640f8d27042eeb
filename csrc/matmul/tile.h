// The register-blocked product that the dense layers and kNN share.
//
// The right factor is packed into panels of kPanel columns, one row of a panel after the other.
// A tile is up to kTileRows rows of the result by one panel, and lives in registers.
#pragma once

#include <type_traits>

#include "common/parallel.h"
#include "common/simd.h"
#include "matmul/matmul.h"

namespace pcssl {

#if PCSSL_LANES == 16 || defined(__aarch64__)
constexpr int kPanelVectors = 4;  // 32 registers
#else
constexpr int kPanelVectors = 2;  // 16 registers
#endif
constexpr int kTileRows = 6;
constexpr Index kPanel = kPanelVectors * kLanes;

// A number format packs kPerWord steps of the inner dimension into each 32-bit word.
struct Float32 {
  static constexpr Index kPerWord = 1;
  static PCSSL_INLINE Floats multiply_add(Floats sum, Floats a, Floats b) { return sum + a * b; }
  static PCSSL_INLINE Floats words(Floats first, Floats) { return first; }
};

#ifdef PCSSL_AVX512
struct BFloat16 {
  static constexpr Index kPerWord = 2;
  static PCSSL_INLINE Floats multiply_add(Floats sum, Floats a, Floats b) {
    return _mm512_dpbf16_ps(sum, reinterpret_cast<__m512bh>(a), reinterpret_cast<__m512bh>(b));
  }
  // 32 consecutive values.
  static PCSSL_INLINE Floats round(Floats low, Floats high) {
    return reinterpret_cast<Floats>(_mm512_cvtne2ps_pbh(high, low));
  }
  // Word i holds first[i] and second[i].
  static PCSSL_INLINE Floats words(Floats first, Floats second) {
    const Ints order = lane_numbers() * 0x10001 + (16 << 16);
    return reinterpret_cast<Floats>(_mm512_permutexvar_epi16(
        reinterpret_cast<__m512i>(order), reinterpret_cast<__m512i>(round(first, second))));
  }
};
#endif

// Calls body with the format to use. Emulated bfloat16 would only be slower and less exact.
template <class Body>
void with_format([[maybe_unused]] bool bfloat16, Body body) {
#ifdef PCSSL_AVX512
  if (bfloat16 && __builtin_cpu_supports("avx512bf16")) return body(BFloat16{});
#endif
  body(Float32{});
}

// Copies `from`, whose rows or columns are contiguous, as rows of words `stride` apart, padded
// with zeros to `width` columns.
template <class Format>
void pack(const Matrix from, Index width, Index stride, float* to) {
  constexpr Index kPerWord = Format::kPerWord, kRowsAhead = 8;
  const Index words = ceil_div(from.rows, kPerWord), filled = round_up(from.columns, kLanes);
  if (from.column_stride == 1) {
    for (Index row = 0; row < from.rows; row += kPerWord) {
      const float* const first = from.at(row, 0);
      const bool paired = kPerWord == 2 && row + 1 < from.rows;
      const float* const ahead = from.at(smaller(row + kRowsAhead, from.rows - 1), 0);
      float* const place = to + row / kPerWord * stride;
      for_each_vector(from.columns, [&](Index c, Index lanes) PCSSL_LAMBDA {
        __builtin_prefetch(ahead + c);
        if (paired) __builtin_prefetch(ahead - from.row_stride + c);
        const Floats second = paired ? load(first + from.row_stride + c, lanes) : Floats{};
        store(place + c, Format::words(load(first + c, lanes), second));
      });
    }
  } else {
    for (Index column = 0; column < from.columns; column += kLanes) {
      for_each_vector(from.rows, [&](Index row, Index lanes) PCSSL_LAMBDA {
        Floats square[kLanes];
        PCSSL_UNROLL
        for (int i = 0; i < kLanes; ++i) {
          square[i] = column + i < from.columns ? load(from.at(row, column + i), lanes) : Floats{};
        }
        transpose(square);
        PCSSL_UNROLL
        for (int i = 0; i < kLanes; i += kPerWord) {
          if (i >= lanes) break;
          store(to + (row + i) / kPerWord * stride + column,
                Format::words(square[i], square[i + kPerWord - 1]));
        }
      });
    }
  }
  for (Index word = 0; word < words && filled < width; ++word) {
    for (Index c = filled; c < width; c += kLanes) store(to + word * stride + c, Floats{});
  }
}

// A right factor, packed.
struct Panels {
  float* data;
  Index words, count;

  template <class Format>
  static Panels reserve(const Matrix& b, Scratch<float>& scratch) {
    const Index words = ceil_div(b.rows, Format::kPerWord), count = ceil_div(b.columns, kPanel);
    return {scratch.reserve(words * count * kPanel), words, count};
  }
  float* operator[](Index panel) const { return data + panel * words * kPanel; }

  template <class Format>
  void fill(const Matrix& b, Index panel) const {
    const Index first = panel * kPanel;
    pack<Format>(b.block(0, first, b.rows, smaller(kPanel, b.columns - first)), kPanel, kPanel,
                 (*this)[panel]);
  }
};

// A left factor as words. Rows of float32 are used where they lie.
template <class Format>
Matrix row_words(const Matrix& a) {
  if constexpr (Format::kPerWord == 1) {
    return a;
  } else {
    thread_local Scratch<float> scratch;
    const Index words = ceil_div(a.columns, 2), stride = round_up(words, kLanes);
    float* to = scratch.reserve(a.rows * stride);
    for (Index row = 0; row < a.rows; ++row) {
      const float* from = a.at(row, 0);
      for (Index column = 0; column < a.columns; column += 2 * kLanes) {
        const Index rest = a.columns - column;
        const Floats high = rest > kLanes ? load(from + column + kLanes, rest - kLanes) : Floats{};
        store(to + row * stride + column / 2, Format::round(load(from + column, rest), high));
      }
    }
    return {to, a.rows, words, stride, 1};
  }
}

template <int Rows, int Vectors>
struct Tile {
  static constexpr int kRows = Rows;
  Floats sums[Rows][Vectors];
};

template <class Format, int Rows, int Vectors, class Finish>
PCSSL_INLINE void multiply_tile(const Matrix& a, Index row, const float* panel, Finish& finish) {
  Tile<Rows, Vectors> tile{};
  const float* left = a.at(row, 0);
  const Index row_stride = a.row_stride, step = a.column_stride;
  _Pragma("GCC unroll 2") for (Index word = a.columns; word > 0; --word) {
    Floats right[Vectors];
    PCSSL_UNROLL
    for (int v = 0; v < Vectors; ++v) right[v] = load(panel + v * kLanes);
    PCSSL_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const Floats factor = splat(left[r * row_stride]);
      PCSSL_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        tile.sums[r][v] = Format::multiply_add(tile.sums[r][v], factor, right[v]);
      }
    }
    left += step;
    panel += kPanel;
  }
  finish(row, tile);
}

// Multiplies all of `a` (as words) by one panel, and hands each tile to finish(first row, tile).
template <class Format, int Vectors = kPanelVectors, class Finish>
__attribute__((noinline)) void multiply_panel(const Matrix a, const float* panel, Finish finish) {
  Index row = 0;
  for (; row + kTileRows <= a.rows; row += kTileRows) {
    multiply_tile<Format, kTileRows, Vectors>(a, row, panel, finish);
  }
  if (row + 4 <= a.rows) multiply_tile<Format, 4, Vectors>(a, row, panel, finish), row += 4;
  if (row + 2 <= a.rows) multiply_tile<Format, 2, Vectors>(a, row, panel, finish), row += 2;
  if (row < a.rows) multiply_tile<Format, 1, Vectors>(a, row, panel, finish);
}

// Calls body(row, vector, value) for each vector of a tile, unrolled.
template <int Rows, int Vectors, class Body>
PCSSL_INLINE void for_each_sum(const Tile<Rows, Vectors>& tile, Body body) {
  PCSSL_UNROLL
  for (int r = 0; r < Rows; ++r) {
    PCSSL_UNROLL
    for (int v = 0; v < Vectors; ++v) body(r, v, tile.sums[r][v]);
  }
}

struct Destination {
  float* data;
  Index stride, columns;
  bool accumulate;
};

template <class Format>
void multiply_into(const Matrix& a, const Panels& panels, Index panel, const Destination& to) {
  float* const corner = to.data + panel * kPanel;
  const Index stride = to.stride, width = to.columns - panel * kPanel;
  const bool accumulate = to.accumulate;
  const auto finish = [=](Index row, const auto& tile) PCSSL_LAMBDA {
    const auto write = [&](Index columns, bool add) PCSSL_LAMBDA {
      for_each_sum(tile, [&](int r, int v, Floats sum) PCSSL_LAMBDA {
        const Index lanes = columns - v * kLanes;
        if (lanes <= 0) return;
        float* place = corner + (row + r) * stride + v * kLanes;
        store(place, add ? sum + load(place, lanes) : sum, lanes);
      });
    };
    if (width < kPanel) return write(width, accumulate);
    accumulate ? write(kPanel, true) : write(kPanel, false);
  };
  width <= kLanes ? multiply_panel<Format, 1>(a, panels[panel], finish)
                  : multiply_panel<Format>(a, panels[panel], finish);
}

template <class Format>
Panels pack_for_all_threads(const Matrix& b, const Launch& launch) {
  thread_local Scratch<float> scratch;
  const Panels panels = Panels::reserve<Format>(b, scratch);
  parallel_for(launch, panels.count, [&](Index panel) { panels.fill<Format>(b, panel); });
  return panels;
}

}  // namespace pcssl
