// The register-blocked product that the dense layers and kNN share.
//
// A tile is a few rows of the result by one panel of the right factor, and lives in registers.
#pragma once

#include "common/lookahead.h"
#include "matmul/packing.h"

namespace pcssl {

constexpr int kTileRows = Float32::kTileRows;

inline Index tile_count(Index rows, Index columns) {
  return ceil_div(rows, kTileRows) * ceil_div(columns, kPanel);
}

template <int Rows, int Vectors>
struct Tile {
  static constexpr int kRows = Rows, kVectors = Vectors;
  Floats sums[Rows][Vectors];
};

// Calls body(row, vector, sum) for each vector of a tile, unrolled.
template <class AnyTile, class Body>
PCSSL_INLINE void for_each_sum(AnyTile& tile, Body body) {
  PCSSL_UNROLL
  for (int r = 0; r < tile.kRows; ++r) {
    PCSSL_UNROLL
    for (int v = 0; v < tile.kVectors; ++v) body(r, v, tile.sums[r][v]);
  }
}

// A place along the inner dimension of both factors.
struct Cursor {
  const float *left, *panel;
  Index row_stride, step;

  PCSSL_INLINE Floats a(int row, int word = 0) const {
    return splat(left[row * row_stride + word * step]);
  }
  PCSSL_INLINE Floats b(int vector, int word = 0) const {
    return load(panel + word * kPanel + vector * kLanes);
  }
  PCSSL_INLINE void advance(int words) { left += words * step, panel += words * kPanel; }
};

template <class Format, class AnyTile>
PCSSL_INLINE void add_word(AnyTile& tile, Cursor& at) {
  for_each_sum(tile, [&](int r, int v, Floats& sum)
                         PCSSL_LAMBDA { sum = Format::multiply_add(sum, at.a(r), at.b(v)); });
  at.advance(1);
}

template <class Format, class AnyTile>
PCSSL_INLINE void add_words(Format, AnyTile& tile, Cursor at, Index words, Index) {
  _Pragma("GCC unroll 2") for (; words > 0; --words) add_word<Format>(tile, at);
}

template <class AnyTile>
PCSSL_INLINE void add_words(Paired, AnyTile& tile, Cursor at, Index words, Index number) {
  // These weights are too large for the nearer caches, so each tile fetches 1/16 of the next panel.
  const float* later = at.panel + words * (kPanel + number % 16 * kPanel / 16);
  for (words -= Paired::kExtra; words > 0; words -= Paired::kGroup) {
    Floats first[AnyTile::kVectors], second[AnyTile::kVectors];
    PCSSL_UNROLL
    for (int v = 0; v < tile.kVectors; ++v) {
      first[v] = in_register(at.b(v)), second[v] = in_register(at.b(v, 1));
    }
    for_each_sum(tile, [&](int r, int v, Floats& sum) PCSSL_LAMBDA {
      sum = Paired::multiply_add(sum, at.a(r) + second[v], at.a(r, 1) + first[v]);
    });
    __builtin_prefetch(later, 0, 2);
    later += 16;
    at.advance(2);
    add_word<Paired>(tile, at);
    add_word<Paired>(tile, at);
  }
  for_each_sum(tile, [&](int r, int v, Floats& sum) PCSSL_LAMBDA {
    sum = (sum - (at.a(r) + at.b(v))) * (at.a(r, 1) * at.b(v, 1));
  });
}

template <class Format, int Rows, int Vectors, class Finish>
PCSSL_INLINE void multiply_tile(const Matrix& a, Index row, const float* panel, Finish& finish) {
  Tile<Rows, Vectors> tile{};
  add_words(Format{}, tile, {a.at(row, 0), panel, a.row_stride, a.column_stride}, a.columns,
            row / Format::kTileRows);
  finish(row, tile);
}

// Multiplies all of `a` (as words) by one panel, and hands each tile to finish(first row, tile).
template <class Format, int Vectors = kPanelVectors, class Finish>
__attribute__((noinline)) void multiply_panel(const Matrix a, const float* panel, Finish finish) {
  constexpr int kRows = Format::kTileRows;
  Index row = 0;
  for (; row + kRows <= a.rows; row += kRows) {
    multiply_tile<Format, kRows, Vectors>(a, row, panel, finish);
  }
  if (row + 4 <= a.rows) multiply_tile<Format, 4, Vectors>(a, row, panel, finish), row += 4;
  if (row + 2 <= a.rows) multiply_tile<Format, 2, Vectors>(a, row, panel, finish), row += 2;
  if (row < a.rows) multiply_tile<Format, 1, Vectors>(a, row, panel, finish);
}

// Calls body(vector, column, lanes) for the panel that starts at `first` of `columns`, unrolled.
// Vectors past the last column have no lanes.
template <class Body>
PCSSL_INLINE void for_each_in_panel(Index first, Index columns, Body body) {
  const auto each = [&](Index width) PCSSL_LAMBDA {
    PCSSL_UNROLL
    for (int v = 0; v < kPanelVectors; ++v) {
      const Index offset = smaller(v * kLanes, width);
      body(v, first + offset, smaller(kLanes, width - offset));
    }
  };
  columns - first >= kPanel ? each(kPanel) : each(columns - first);
}

// Where one panel of a product goes.
struct Destination {
  float* data;
  Index stride, width;  // the columns past `width` are dropped
  bool accumulate;
  Lookahead* ahead = nullptr;  // takes a step with each tile
};

// Out of line, because the compiler would make room for it by keeping the sums in memory
// throughout.
__attribute__((noinline)) inline void write_part(const Floats* sums, Index rows, Index vectors,
                                                 float* out, const Destination& to) {
  for (Index r = 0; r < rows; ++r, sums += vectors, out += to.stride) {
    for_each_vector(to.width, [&](Index c, Index lanes) PCSSL_LAMBDA {
      store(out + c, sums[c / kLanes] + (to.accumulate ? load(out + c, lanes) : Floats{}), lanes);
    });
  }
}

template <class Format>
void multiply_into(const Matrix& a, const float* panel, const Destination to) {
  const auto finish = [to](Index row, const auto& tile) PCSSL_LAMBDA {
    float* const corner = to.data + row * to.stride;
    const auto write = [&](float* out, Index stride, bool add) PCSSL_LAMBDA {
      for_each_sum(tile, [&](int r, int v, Floats sum) PCSSL_LAMBDA {
        float* const place = out + r * stride + v * kLanes;
        store(place, add ? sum + load(place) : sum);
        if (v * kLanes % 16 == 0)
          __builtin_prefetch(corner + (tile.kRows + r) * to.stride + v * kLanes);
      });
    };
    if (to.width < tile.kVectors * kLanes) {
      Floats sums[Format::kTileRows * kPanelVectors];
      write(reinterpret_cast<float*>(sums), tile.kVectors * kLanes, false);
      write_part(sums, tile.kRows, tile.kVectors, corner, Destination(to));
    } else {
      to.accumulate ? write(corner, to.stride, true) : write(corner, to.stride, false);
    }
    if (to.ahead) to.ahead->step();
  };
  if (to.width <= kLanes) return multiply_panel<Format, 1>(a, panel, finish);
  if (to.width <= 2 * kLanes) return multiply_panel<Format, 2>(a, panel, finish);
  if (to.width <= 3 * kLanes && kPanelVectors > 3)
    return multiply_panel<Format, kPanelVectors - 1>(a, panel, finish);
  multiply_panel<Format>(a, panel, finish);
}

// The same for the panels from `first` to `end`, with `to` at the product's first column.
template <class Format>
void multiply_into(const Matrix& a, const Panels& b, Index first, Index end, const Destination to) {
  for (Index panel = first; panel < end; ++panel) {
    const Index column = panel * kPanel;
    multiply_into<Format>(
        a, b[panel], {to.data + column, to.stride, to.width - column, to.accumulate, to.ahead});
  }
}
template <class Format>
void multiply_into(const Matrix& a, const Panels& b, const Destination to) {
  multiply_into<Format>(a, b, 0, b.count, to);
}

}  // namespace pcssl
