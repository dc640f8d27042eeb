#include "dense/blocks.h"

namespace pcssl {
namespace {

// Adds the sums of y and of its square over a block of y that is still in cache.
void add_column_sums(const Matrix y, double* sums, double* squares) {
  for_each_vector(y.columns, [&](Index c, Index lanes) PCSSL_LAMBDA {
    const Floats pivot = load(y.at(0, c), lanes);
    Floats sum[2] = {}, square[2] = {};
    const auto add = [&](Index row, int i) PCSSL_LAMBDA {
      const Floats shifted = load(y.data + row * y.row_stride + c, lanes) - pivot;
      sum[i] += shifted, square[i] += shifted * shifted;
    };
    // The first row adds nothing, so it may be left out.
    for (Index row = y.rows % 2; row < y.rows; row += 2) add(row, 0), add(row + 1, 1);
    add_unshifted_lanes(sums + c, squares + c, sum[0] + sum[1], square[0] + square[1], pivot,
                        y.rows, lanes);
  });
}

template <class Format>
void multiply_rows(const Dense& p, const Panels& w, Index begin, Index end, Index first_panel,
                   Index end_panel, double* sums) {
  const Index channels = p.weight.rows;
  for (Index first = begin; first < end; first += kBlockRows) {
    const Index rows = smaller(kBlockRows, end - first);
    const Matrix x = left_words<Format>(read_block(p.x, first, rows));
    Lookahead ahead(tile_count(rows, (end_panel - first_panel) * kPanel));
    expect_rows(ahead, p.x, first + rows, smaller(kBlockRows, end - first - rows));
    for (Index panel = first_panel; panel < end_panel; ++panel) {
      const Index c = panel * kPanel, width = smaller(kPanel, channels - c);
      float* const y = p.y + first * channels + c;
      for (Index row = 0; row < rows && p.offsets; ++row) {
        std::copy_n(p.offsets + (first + row) / p.points * channels + c, width, y + row * channels);
      }
      multiply_into<Format>(x, w[panel], {y, channels, width, p.offsets != nullptr, &ahead});
      if (sums) add_column_sums({y, rows, width, channels, 1}, sums + c, sums + channels + c);
    }
  }
}

}  // namespace

void run(const Dense& p, const Launch& launch) {
  const Index channels = p.weight.rows, size = p.sums ? 2 * channels : 0;
  const Shares shares(p.x.count, launch);
  const auto multiply = [&](auto format) {
    const Panels w = pack_for_all_threads<decltype(format)>(p.weight.transposed(), launch);
    // Too few rows for all threads: they share the panels out too.
    const Index parts =
        smaller(w.count, launch.threads / std::clamp<Index>(shares.count, 1, launch.threads));
    sum_parts(shares.count, size, p.sums, [&](double* partial) {
      parallel_for(launch, shares.count * parts, [&](Index task) {
        const Index share = task / parts, part = task % parts;
        multiply_rows<decltype(format)>(p, w, shares.begin(share), shares.end(share),
                                        w.count * part / parts, w.count * (part + 1) / parts,
                                        size ? partial + share * size : nullptr);
      });
    });
  };
  // A head's few rows do not repay preparing the weights. In training the batch may have that say.
  const bool few = p.sums && p.x.count < 4 * kBlockRows;
  few ? with_format(p.bfloat16, multiply) : with_layer_format(p.bfloat16, p.weight, multiply);
}

}  // namespace pcssl
