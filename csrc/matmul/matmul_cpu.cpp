#include <algorithm>

#include "matmul/tile.h"

namespace pcssl {
namespace {

// Tuned on a core with 1 MB of level-2 cache.
constexpr Index kRowBlock = 96;
constexpr Index kLongestRow = 8192;  // up to which a row's result depends on no other row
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
              left_words<Format>(m.a.block(row, 0, smaller(kRowBlock, last - row), m.a.columns));
          multiply_into<Format>(a, panels, first, end,
                                {m.out + row * width, width, width, m.accumulate});
        }
      });
}

template <class Format>
void multiply_block(const Matrix& a, const Matrix& b, Destination to) {
  thread_local Scratch<float> left_scratch, right_scratch;
  const Index stride = odd_stride(a.rows);
  for (Index start = 0; start < b.rows; start += kDepthBlock, to.accumulate = true) {
    const Index depth = smaller(kDepthBlock, b.rows - start);
    const Panels panels = Panels::of<Format>(b.block(start, 0, depth, b.columns), right_scratch);
    float* left = left_scratch.reserve(panels.words * stride);
    pack<Format>(a.block(0, start, a.rows, depth).transposed(), a.rows, stride, left);
    multiply_into<Format>({left, a.rows, panels.words, 1, stride}, panels, to);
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
  add_slices(launch, partial, slices - 1, height * width, m.out);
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

}  // namespace pcssl
