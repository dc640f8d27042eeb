// The sum of rows' outer products, from which a max-pooled layer gets its statistics.
#pragma once

#include "matmul/tile.h"
#include "norm/norm_cpu.h"

namespace pcssl {

// Adds to the lower triangle of (K + 1, K) totals, and the rows' sum to their last row.
class Scatter {
 public:
  Scatter(Index width, double* totals)
      : width_(width), stride_(round_up(width, kPanel)), totals_(totals) {
    thread_local Scratch<float> scratch;
    if (!totals) return;
    running_ = scratch.reserve((width + 1) * stride_);
    std::fill_n(running_, (width + 1) * stride_, 0.0f);
  }
  ~Scatter() {
    if (rows_) flush();
  }

  template <class Format>
  void add(const Matrix& rows) {
    if (!totals_) return;
    thread_local Scratch<float> scratch;
    const bool packed =
        std::is_same_v<Format, Float32> && rows.row_stride == kPanel && width_ == kPanel;
    const Panels panels = packed ? Panels{const_cast<float*>(rows.data), rows.rows, 1}
                                 : Panels::of<Format>(rows, scratch);
    for (Index i = 0; i < panels.count; ++i) {
      const Matrix left{panels[i], smaller(kPanel, width_ - i * kPanel), panels.words, 1, kPanel};
      float* const band = running_ + i * kPanel * stride_;
      multiply_into<Format>(left, panels, 0, i, {band, stride_, stride_, true});
      // On the diagonal, the upper rows need only part of the panel.
      for (Index row = 0, width = 2 * kLanes; row < left.rows; width += kLanes) {
        const Index end =
            smaller(left.rows, width < kPanel ? width / kTileRows * kTileRows : width);
        multiply_into<Format>(left.block(row, 0, end - row, left.columns), panels[i],
                              {band + row * stride_ + i * kPanel, stride_, width, true});
        row = end;
      }
    }
    add_rows(rows);
    if ((rows_ += rows.rows) >= kRowsPerFlush) flush();
  }

  static void mirror(double* totals, Index width) {
    for (Index r = 0; r < width; ++r) {
      for (Index c = 0; c < r; ++c) totals[c * width + r] = totals[r * width + c];
    }
  }

 private:
  static constexpr Index kRowsPerFlush = 4096;  // summed in float32 before float64 takes over

  void add_rows(const Matrix rows) const {
    float* const total = running_ + width_ * stride_;
    for (Index first = 0; first < width_; first += kPanel) {
      Floats sum[kPanelVectors] = {};
      for (Index r = 0; r < rows.rows; ++r) {
        for_each_in_panel(first, width_, [&](int v, Index c, Index lanes) PCSSL_LAMBDA {
          sum[v] += load(rows.data + r * rows.row_stride + c, lanes);
        });
      }
      for_each_in_panel(first, stride_, [&](int v, Index c, Index) PCSSL_LAMBDA {
        store(total + c, load(total + c) + sum[v]);
      });
    }
  }

  void flush() {
    for (Index r = 0; r <= width_; ++r) {
      for (Index c = 0; c < smaller(r + 1, width_); ++c) {
        totals_[r * width_ + c] += running_[r * stride_ + c];
      }
    }
    std::fill_n(running_, (width_ + 1) * stride_, 0.0f);
    rows_ = 0;
  }

  const Index width_, stride_;
  double* const totals_;
  float* running_ = nullptr;
  Index rows_ = 0;
};

// Runs body(part, its Scatter) for `parts` parts, and sums them into `scatter` unless it is null.
template <class Body>
void sum_scatters(const Launch& launch, Index parts, Index width, double* scatter, Body body) {
  const Index size = scatter ? (width + 1) * width : 0;
  sum_parts(parts, size, scatter, [&](double* partial) {
    parallel_for(launch, parts, [&](Index part) {
      Scatter own(width, scatter ? partial + part * size : nullptr);
      body(part, own);
    });
  });
  if (scatter) Scatter::mirror(scatter, width);
}

}  // namespace pcssl
