// Reading a block of a layer's input, and writing its gradient.
#pragma once

#include "dense/dense.h"
#include "matmul/tile.h"
#include "norm/norm_cpu.h"

namespace pcssl {

// Whole tiles in every format, and few enough for a panel of them to stay in the nearest cache.
constexpr Index kBlockRows = 120;

// Rows cut into fixed shares, each with sums of its own, so that these add up in one order.
struct Shares {
  Index rows, count;

  // Several for a thread even out its pauses, where they have the rows to repay `sums` floats each.
  Shares(Index rows, const Launch& launch, Index sums = 0) : rows(rows) {
    const Index threads = launch.threads, fewest = larger<Index>(2048, sums / 64);
    const Index each = threads == 1 ? 1 : std::clamp<Index>(rows / (threads * fewest), 1, 4);
    count = smaller(threads * each, ceil_div(rows, 30));
  }
  Index begin(Index share) const { return rows * share / count; }
  Index end(Index share) const { return begin(share + 1); }
};

// Calls body(cloud, first row, end row) for the clouds that the rows [begin, end) reach into.
template <class Body>
PCSSL_INLINE void for_each_cloud(Index begin, Index end, Index points, Body body) {
  for (Index cloud = begin / points; cloud * points < end; ++cloud) {
    body(cloud, larger(begin, cloud * points), smaller(end, (cloud + 1) * points));
  }
}

// Calls body(part, offset in the part, column of x, read) for each vector of columns.
template <class Body>
PCSSL_INLINE void for_each_column(const Rows& x, Body body) {
  Index column = 0;
  for (const Rows::Part part : x.parts) {
    for_each_vector(part.width, [&](Index c, Index lanes)
                                    PCSSL_LAMBDA { body(part, c, column + c, ReadLanes{lanes}); });
    column += part.width;
  }
}

// The block lasts until the next call.
inline Matrix read_block(const Rows& x, Index first, Index rows) {
  if (x.parts.size() == 1 && !x.activation.affine && !x.centre) {
    return {x.parts[0].data + first * x.width, rows, x.width, x.width, 1};
  }
  thread_local Scratch<float> scratch;
  const Index stride = odd_stride(x.width);
  float* const block = scratch.reserve(rows * stride);
  for_each_column(x, [&](Rows::Part part, Index c, Index column, ReadLanes read) PCSSL_LAMBDA {
    const Floats centre = x.centre ? read(x.centre + column) : Floats{};
    const auto copy = [&](auto change) PCSSL_LAMBDA {
      const float* from = part.data + first * part.width + c;
      for (Index row = 0; row < rows; ++row, from += part.width) {
        store(block + row * stride + column, change(read(from)) - centre, read.lanes);
      }
    };
    if (!x.activation.affine) return copy([](Floats value) { return value; });
    const auto channel = x.activation.channel(column, read);
    copy([&](Floats y) { return channel.activated(y); });
  });
  return {block, rows, x.width, stride, 1};
}

// Hands a block of the gradient at x to the parts, and adds it to `sums` unless that is null.
inline void write_gradient(const Rows& x, Index first, const Matrix block, double* sums) {
  for_each_column(x, [&](Rows::Part part, Index c, Index column, ReadLanes read) PCSSL_LAMBDA {
    const auto copy = [&](auto observe) PCSSL_LAMBDA {
      for (Index row = 0, at = first * part.width + c; row < block.rows; ++row, at += part.width) {
        const Floats gradient = read(block.data + row * block.row_stride + column);
        store(part.gradient + at, gradient, read.lanes);
        observe(at, gradient);
      }
    };
    if (!sums) return copy([](Index, Floats) {});
    const auto channel = x.activation.channel(column, read);
    Floats sum{}, weighted{};
    copy([&](Index at, Floats gradient) PCSSL_LAMBDA {
      add_gradient(channel, read(part.data + at), gradient, sum, weighted);
    });
    add_lanes(sums + column, sum, read.lanes);
    add_lanes(sums + x.width + column, weighted, read.lanes);
  });
}

inline void expect_rows(Lookahead& ahead, const Rows& x, Index first, Index rows) {
  for (const Rows::Part& part : x.parts) {
    ahead.add(part.data + first * part.width, rows, part.width, part.width);
  }
}

inline void expect_gradient(Lookahead& ahead, const Rows& x, Index first, Index rows) {
  for (const Rows::Part& part : x.parts) {
    if (part.gradient) ahead.add(part.gradient + first * part.width, rows, part.width, part.width);
  }
}

// Runs body(share, its (2, K) of x.gradient_sums or null) for every share.
template <class Body>
void for_each_gradient_share(const Rows& x, const Shares& shares, const Launch& launch, Body body) {
  const Index size = x.gradient_sums ? 2 * x.width : 0;
  sum_parts(shares.count, size, x.gradient_sums, [&](double* partial) {
    parallel_for(launch, shares.count,
                 [&](Index share) { body(share, size ? partial + share * size : nullptr); });
  });
}

}  // namespace pcssl
