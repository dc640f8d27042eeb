#include <algorithm>

#include "matmul/tile.h"

namespace pcssl {
namespace {

// Tuned on a core with 1 MB of level-2 cache.
constexpr Index kRowBlock = 96;
constexpr Index kLongestRow = 1024;
constexpr Index kSquareBlock = 512;
constexpr Index kDepthBlock = 256;

// Runs body(job, first panel, end panel), with the panels split if there are too few jobs.
template <class Body>
void for_each_panel_range(const Launch& launch, Index jobs, Index panels, Body body) {
  const Index parts = smaller(panels, parts_per_task(launch, jobs));
  parallel_for(launch, jobs * parts, [&](Index task) {
    const Index part = task % parts;
    body(task / parts, panels * part / parts, panels * (part + 1) / parts);
  });
}

// Activations times weights: the weights are packed once and the rows are read in place.
template <class Format>
void multiply_rows(const Matmul& m, const Launch& launch) {
  const Panels panels = pack_for_all_threads<Format>(m.b, launch);
  const Index width = m.b.columns;
  const Index block = kRowBlock * std::clamp<Index>(32768 / (width * m.b.rows), 1, 8);
  for_each_panel_range(
      launch, ceil_div(m.a.rows, block), panels.count, [&](Index job, Index first, Index end) {
        const Index last = smaller(m.a.rows, (job + 1) * block);
        for (Index row = job * block; row < last; row += kRowBlock) {
          const Matrix a =
              row_words<Format>(m.a.block(row, 0, smaller(kRowBlock, last - row), m.a.columns));
          for (Index panel = first; panel < end; ++panel) {
            multiply_into<Format>(a, panels, panel,
                                  {m.out + row * width, width, width, m.accumulate});
          }
        }
      });
}

template <class Format>
void multiply_block(const Matrix& a, const Matrix& b, Destination to) {
  thread_local Scratch<float> left_scratch, right_scratch;
  const Index padded = round_up(a.rows, kLanes);
  const Index stride = padded | 16;  // an odd number of cache lines, so that rows share no set
  for (Index start = 0; start < b.rows; start += kDepthBlock, to.accumulate = true) {
    const Index depth = smaller(kDepthBlock, b.rows - start);
    const Matrix right = b.block(start, 0, depth, b.columns);
    const Panels panels = Panels::reserve<Format>(right, right_scratch);
    float* left = left_scratch.reserve(panels.words * stride);
    pack<Format>(a.block(0, start, a.rows, depth).transposed(), padded, stride, left);
    for (Index panel = 0; panel < panels.count; ++panel) panels.fill<Format>(right, panel);
    for (Index panel = 0; panel < panels.count; ++panel) {
      multiply_into<Format>({left, a.rows, panels.words, 1, stride}, panels, panel, to);
    }
  }
}

// Any product, above all a weight gradient: a small result with a very long inner dimension.
template <class Format>
void multiply_blocks(const Matmul& m, const Launch& launch) {
  const Index height = m.a.rows, width = m.b.columns, depth = m.b.rows;
  const Index across = ceil_div(width, kSquareBlock);
  const Index blocks = ceil_div(height, kSquareBlock) * across;
  // With few blocks the inner dimension is shared out too, and summed in a fixed order.
  const Index slices = std::clamp<Index>(depth / kDepthBlock, 1, even_parts(launch, blocks));
  thread_local Scratch<float> scratch;
  float* const partial = scratch.reserve((slices - 1) * height * width);

  parallel_for(launch, blocks * slices, [&](Index task) {
    const Index slice = task / blocks, block = task % blocks;
    const Index row = block / across * kSquareBlock, column = block % across * kSquareBlock;
    const Index rows = smaller(kSquareBlock, height - row);
    const Index columns = smaller(kSquareBlock, width - column);
    const Index start = depth * slice / slices, length = depth * (slice + 1) / slices - start;
    float* out = slice == 0 ? m.out : partial + (slice - 1) * height * width;
    multiply_block<Format>(
        m.a.block(row, start, rows, length), m.b.block(start, column, length, columns),
        {out + row * width + column, width, columns, slice == 0 && m.accumulate});
  });
  if (slices == 1) return;
  parallel_ranges(launch, height * width, 16384, [&](Index begin, Index end) {
    for (Index slice = 1; slice < slices; ++slice) {
      const float* from = partial + (slice - 1) * height * width;
      for (Index i = begin; i < end; ++i) m.out[i] += from[i];
    }
  });
}

struct Leaders {
  Floats value[kPanelVectors];
  Ints point[kPanelVectors];
};

template <class Format>
void update_leaders(const Matrix& a, Index first_point, const float* panel, Leaders* leaders) {
  multiply_panel<Format>(a, panel, [=](Index row, const auto& tile) PCSSL_LAMBDA {
    PCSSL_UNROLL
    for (int v = 0; v < kPanelVectors; ++v) {
      Floats best = leaders->value[v];
      Ints point = leaders->point[v];
      PCSSL_UNROLL
      for (int r = 0; r < tile.kRows; ++r) {
        const Floats value = tile.sums[r][v];
        point = value > best ? splat_int(first_point + row + r) : point;
        best = larger(best, value);
      }
      // A NaN must show in the result, and one in any row shows in their sum.
      Floats any = tile.sums[0][v];
      PCSSL_UNROLL
      for (int r = 1; r < tile.kRows; ++r) any += tile.sums[r][v];
      leaders->value[v] = any != any ? any : best;
      leaders->point[v] = point;
    }
  });
}

template <class Format>
void product_max(const ProductMax& p, const Launch& launch) {
  const Panels panels = pack_for_all_threads<Format>(p.w, launch);
  const Index depth = p.w.rows, width = p.w.columns;
  for_each_panel_range(launch, p.clouds, panels.count, [&](Index cloud, Index first, Index end) {
    thread_local Scratch<Leaders> scratch;
    Leaders* const leaders = scratch.reserve(panels.count);
    for (Index panel = first; panel < end; ++panel) {
      std::fill_n(leaders[panel].value, kPanelVectors, splat(-kInfinity));
      std::fill_n(leaders[panel].point, kPanelVectors, Ints{});
    }
    for (Index point = 0; point < p.points; point += kRowBlock) {
      const Matrix a = row_words<Format>({p.x + (cloud * p.points + point) * depth,
                                          smaller(kRowBlock, p.points - point), depth, depth, 1});
      for (Index panel = first; panel < end; ++panel) {
        update_leaders<Format>(a, point, panels[panel], leaders + panel);
      }
    }
    for (Index column = first * kPanel; column < smaller(width, end * kPanel); column += kLanes) {
      const Leaders& found = leaders[column / kPanel];
      const Index v = column % kPanel / kLanes;
      store(p.maxima + cloud * width + column, found.value[v], width - column);
      store(p.argmax + cloud * width + column, found.point[v], width - column);
    }
  });
}

}  // namespace

void run(const Matmul& m, const Launch& launch) {
  if (m.a.rows == 0 || m.b.columns == 0) return;
  if (m.b.rows == 0) {
    if (!m.accumulate) std::fill_n(m.out, m.a.rows * m.b.columns, 0.0f);
    return;
  }
  with_format(m.bfloat16, [&](auto format) {
    const bool in_place = m.a.column_stride == 1 && m.a.columns <= kLongestRow;
    in_place ? multiply_rows<decltype(format)>(m, launch)
             : multiply_blocks<decltype(format)>(m, launch);
  });
}

void run(const ProductMax& p, const Launch& launch) {
  with_format(p.bfloat16, [&](auto format) { product_max<decltype(format)>(p, launch); });
}

}  // namespace pcssl
