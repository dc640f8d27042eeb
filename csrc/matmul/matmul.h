// Dense products on the CPU, where torch.mm stays far below the machine's float32 peak.
#pragma once

#include "common/launch.h"

namespace pcssl {

struct Matrix {
  const float* data;
  Index rows, columns, row_stride, column_stride;

  const float* at(Index row, Index column) const {
    return data + row * row_stride + column * column_stride;
  }
  Matrix transposed() const { return {data, columns, rows, column_stride, row_stride}; }
  Matrix block(Index row, Index column, Index height, Index width) const {
    return {at(row, column), height, width, row_stride, column_stride};
  }
};

struct Matmul {
  Matrix a, b;
  float* out;       // (a.rows, b.columns)
  bool accumulate;  // add to `out`
  bool bfloat16;    // the factors may be rounded to bfloat16; sums stay float32
};
void run(const Matmul&, const Launch&);

}  // namespace pcssl
