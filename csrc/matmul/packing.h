// Lays the factors of a product out as the words that a tile reads.
//
// The right factor becomes panels of kPanel columns, one row of a panel after the other.
#pragma once

#include <algorithm>
#include <functional>
#include <type_traits>

#include "common/parallel.h"
#include "matmul/formats.h"
#include "matmul/matmul.h"

namespace pcssl {

#if PCSSL_LANES == 16 || defined(__aarch64__)
constexpr int kPanelVectors = 4;  // 32 registers
#else
constexpr int kPanelVectors = 2;  // 16 registers
#endif
constexpr Index kPanel = kPanelVectors * kLanes;

// Room for `width` floats in an odd number of cache lines, so that rows share no cache set.
inline Index odd_stride(Index width) { return round_up(width, 16) | 16; }

// Turns `depth` rows of floats into Paired's words, where they lie.
inline void pair_columns(float* data, Index depth, Index width, Index stride) {
  const Index padded = round_up(depth, Paired::kGroup);
  for (float* column = data; column < data + width; column += kLanes) {
    for (Index row = depth; row < padded; ++row) store(column + row * stride, Floats{});
    Floats largest[Paired::kGroup] = {}, own{};
    for (Index row = 0; row < padded; row += Paired::kGroup) {
      PCSSL_UNROLL
      for (int i = 0; i < Paired::kGroup; ++i) {
        largest[i] = larger(largest[i], magnitude(load(column + (row + i) * stride)));
      }
    }
    const Floats scale =
        Paired::scale_of(larger(larger(largest[0], largest[1]), larger(largest[2], largest[3])));
    for (Index row = 0; row < padded; row += Paired::kGroup) {
      Floats group[Paired::kGroup];
      PCSSL_UNROLL
      for (int i = 0; i < Paired::kGroup; ++i) {
        group[i] = load(column + (row + i) * stride) * Paired::inverse(scale);
        store(column + (row + i) * stride, group[i]);
      }
      own += group[0] * group[1];
    }
    store(column + padded * stride, own);
    store(column + (padded + 1) * stride, scale);
  }
}

// Copies `from`, whose rows or columns are contiguous, as rows of words `stride` apart, padded
// with zeros to `width` columns.
template <class Format>
void pack(const Matrix from, Index width, Index stride, float* to) {
  constexpr Index kPerWord = Format::kPerWord, kRowsAhead = 8;
  const Index words = Format::length(from.rows), filled = round_up(from.columns, kLanes);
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
  if constexpr (std::is_same_v<Format, Paired>) pair_columns(to, from.rows, filled, stride);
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
    const Index words = Format::length(b.rows), count = ceil_div(b.columns, kPanel);
    return {scratch.reserve(words * count * kPanel), words, count};
  }
  template <class Format>
  static Panels of(const Matrix& b, Scratch<float>& scratch) {
    const Panels panels = reserve<Format>(b, scratch);
    for (Index panel = 0; panel < panels.count; ++panel) panels.fill<Format>(b, panel);
    return panels;
  }
  float* operator[](Index panel) const { return data + panel * words * kPanel; }

  template <class Format>
  void fill(const Matrix& b, Index panel) const {
    const Index first = panel * kPanel;
    pack<Format>(b.block(0, first, b.rows, smaller(kPanel, b.columns - first)), kPanel, kPanel,
                 (*this)[panel]);
  }
};

template <class Format>
Panels pack_for_all_threads(const Matrix& b, const Launch& launch) {
  thread_local Scratch<float> scratch;
  const Panels panels = Panels::reserve<Format>(b, scratch);
  parallel_for(launch, panels.count, [&](Index panel) { panels.fill<Format>(b, panel); });
  return panels;
}

#ifdef PCSSL_AVX512
inline void write_rows(BFloat16, const Matrix a, Index stride, float* to) {
  for (Index row = 0; row < a.rows; ++row, to += stride) {
    const float* const from = a.at(row, 0);
    Index c = 0;
    for (; c + 2 * kLanes <= a.columns; c += 2 * kLanes) {
      store(to + c / 2, BFloat16::round(load(from + c), load(from + c + kLanes)));
    }
    const Index rest = a.columns - c;
    const Floats high = rest > kLanes ? load(from + c + kLanes, rest - kLanes) : Floats{};
    if (rest) store(to + c / 2, BFloat16::round(load(from + c, rest), high));
  }
}
#endif

inline void write_rows(Paired, const Matrix a, Index stride, float* to) {
  constexpr int kTogether = 4;  // rows, whose chains of maxima and sums then overlap
  for (Index first = 0; first < a.rows; first += kTogether) {
    const auto each = [&](auto body) PCSSL_LAMBDA {
      PCSSL_UNROLL
      for (int i = 0; i < kTogether; ++i) {
        const Index row = smaller(first + i, a.rows - 1);
        body(i, a.data + row * a.row_stride, to + row * stride);
      }
    };
    Floats scale[kTogether] = {}, own[kTogether] = {};
    for_each_vector(a.columns, [&](Index c, Index lanes) PCSSL_LAMBDA {
      each([&](int i, const float* from, float*)
               PCSSL_LAMBDA { scale[i] = larger(scale[i], magnitude(load(from + c, lanes))); });
    });
    for (Floats& found : scale) found = Paired::scale_of(across_lanes(found, larger<Floats>));
    for_each_vector(a.columns, [&](Index c, Index lanes) PCSSL_LAMBDA {
      each([&](int i, const float* from, float* words) PCSSL_LAMBDA {
        const Floats value = load(from + c, lanes) * Paired::inverse(scale[i]);
        store(words + c, value);
        own[i] += value * shuffle<Swapped<1>>(value, value);
      });
    });
    each([&](int i, const float*, float* words) PCSSL_LAMBDA {
      float* const end = words + round_up(a.columns, Paired::kGroup);
      // The first lane of each group holds its a0 a1.
      end[0] = across_lanes<Paired::kGroup>(own[i], std::plus<Floats>{})[0], end[1] = scale[i][0];
    });
  }
}

// A left factor as words, which last until the next call. Float32 is used where it lies.
template <class Format>
Matrix left_words(const Matrix& a) {
  if constexpr (std::is_same_v<Format, Float32>) {
    return a;
  } else {
    thread_local Scratch<float> scratch;
    const Index words = Format::length(a.columns);
    if (a.column_stride != 1) {
      const Index stride = odd_stride(a.rows);
      float* const to = scratch.reserve(words * stride);
      pack<Format>(a.transposed(), a.rows, stride, to);
      return {to, a.rows, words, 1, stride};
    }
    const Index stride = odd_stride(words);
    float* const to = scratch.reserve(a.rows * stride);
    write_rows(Format{}, a, stride, to);
    return {to, a.rows, words, stride, 1};
  }
}

}  // namespace pcssl
