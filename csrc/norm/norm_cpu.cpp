#include "norm/norm_cpu.h"

namespace pcssl {
namespace {

constexpr Index kMostParts = 64;

// Two float64 sums per channel. For each block of rows, add_row takes one row into two float32
// sums, and finish moves those to the totals. Rows are the outer loop, to read memory in order.
template <class AddRow, class Finish>
void sum_rows(const Launch& launch, Index rows, Index channels, double* sums, AddRow add_row,
              Finish finish) {
  const Index grain =
      round_up(larger(rows_per_task(channels), ceil_div(rows, kMostParts)), kRowsPerSum);
  sum_parts(ceil_div(rows, grain), 2 * channels, sums, [&](double* partial) {
    parallel_ranges(launch, rows, grain, [&](Index begin, Index end) {
      thread_local Scratch<Floats> scratch;
      const Index vectors = ceil_div(channels, kLanes);
      Floats* const running = scratch.reserve(2 * vectors);
      double* const totals = partial + begin / grain * 2 * channels;
      for (Index first = begin; first < end; first += kRowsPerSum) {
        const Index last = smaller(end, first + kRowsPerSum);
        std::fill_n(running, 2 * vectors, Floats{});
        for (Index row = first; row < last; row += 4) {
          for_each_vector(channels, [&](Index c, Index lanes) PCSSL_LAMBDA {
            Floats* pair = running + 2 * (c / kLanes);
            Floats one = pair[0], two = pair[1];
            for (Index r = row; r < smaller(last, row + 4); ++r) {
              add_row(first, r, c, lanes, one, two);
            }
            pair[0] = one, pair[1] = two;
          });
        }
        for_each_vector(channels, [&](Index c, Index lanes) PCSSL_LAMBDA {
          const Floats* pair = running + 2 * (c / kLanes);
          finish(first, last - first, c, lanes, pair[0], pair[1], totals + c);
        });
      }
    });
  });
}

template <class Body>
void for_each_element(const Launch& launch, Index rows, Index channels, Body body) {
  parallel_ranges(launch, rows, rows_per_task(channels), [=](Index begin, Index end) {
    const Body local = body;  // so that stores cannot alias what it captured
    for (Index row = begin; row < end; ++row) {
      for_each_vector(channels, [&](Index c, Index lanes) PCSSL_LAMBDA {
        local(row * channels + c, c, ReadLanes{lanes});
      });
    }
  });
}

}  // namespace

void run(const ColumnSums& p, const Launch& launch) {
  sum_rows(
      launch, p.rows, p.channels, p.sums,
      [p](Index first, Index row, Index c, Index lanes, Floats& sum, Floats& squares) PCSSL_LAMBDA {
        const Floats shifted =
            load(p.y + row * p.channels + c, lanes) - load(p.y + first * p.channels + c, lanes);
        sum += shifted;
        squares += shifted * shifted;
      },
      [p](Index first, Index count, Index c, Index lanes, Floats sum, Floats squares, double* to)
          PCSSL_LAMBDA {
            const Floats pivot = load(p.y + first * p.channels + c, lanes);
            add_unshifted_lanes(to, to + p.channels, sum, squares, pivot, count, lanes);
          });
}

void run(const Normalize& p, const Launch& launch) {
  for_each_element(
      launch, p.rows, p.activation.channels, [p](Index at, Index c, ReadLanes read) PCSSL_LAMBDA {
        store(p.out + at, p.activation.channel(c, read).activated(read(p.y + at)), read.lanes);
      });
}

void run(const GradientSums& p, const Launch& launch) {
  const Index channels = p.activation.channels;
  sum_rows(
      launch, p.rows, channels, p.sums,
      [=](Index, Index row, Index c, Index lanes, Floats& sum, Floats& weighted) PCSSL_LAMBDA {
        const ReadLanes read{lanes};
        const Index at = row * channels + c;
        add_gradient(p.activation.channel(c, read), read(p.y + at), read(p.gradient + at), sum,
                     weighted);
      },
      [=](Index, Index, Index, Index lanes, Floats sum, Floats weighted, double* to) PCSSL_LAMBDA {
        add_lanes(to, sum, lanes);
        add_lanes(to + channels, weighted, lanes);
      });
}

void run(const NormalizeGradient& p, const Launch& launch) {
  for_each_element(
      launch, p.rows, p.activation.channels, [p](Index at, Index c, ReadLanes read) PCSSL_LAMBDA {
        const Floats gradient = input_gradient(p.activation.channel(c, read),
                                               p.activation.correction(p.corrections, c, read),
                                               read(p.y + at), read(p.gradient + at));
        store(p.out + at, gradient, read.lanes);
      });
}

}  // namespace pcssl
