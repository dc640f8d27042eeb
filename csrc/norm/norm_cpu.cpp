#include "norm/norm_cpu.h"

#include "norm/channels.h"

namespace pcssl {
namespace {

constexpr Index kMostParts = 64;

// Rows are the outer loop, to read memory in order.
void add_gradient_sums(const GradientSums p, Index begin, Index end, double* totals) {
  thread_local Scratch<Floats> scratch;
  const Index channels = p.activation.channels, vectors = ceil_div(channels, kLanes);
  Floats* const running = scratch.reserve(2 * vectors);
  std::fill_n(running, 2 * vectors, Floats{});
  for (Index first = begin; first < end; first += kRowsAtOnce) {
    const Index last = smaller(end, first + kRowsAtOnce);
    for_each_vector(channels, [&](Index c, Index lanes) PCSSL_LAMBDA {
      const ReadLanes read{lanes};
      const auto channel = p.activation.channel(c, read);
      Floats* const pair = running + 2 * (c / kLanes);
      Floats sum = pair[0], weighted = pair[1];
      for (Index at = first * channels + c; at < last * channels; at += channels) {
        add_gradient(channel, read(p.y + at), read(p.gradient + at), sum, weighted);
      }
      if (last % kRowsPerSum == 0 || last == end) {
        add_lanes(totals + c, sum, lanes), add_lanes(totals + channels + c, weighted, lanes);
        sum = weighted = Floats{};
      }
      pair[0] = sum, pair[1] = weighted;
    });
  }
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

void run(const NormAffine& p, const Launch&) {
  for (Index c = 0; c < p.statistics.channels; ++c) p.apply(c);
}

void run(const NormCorrections& p, const Launch&) {
  for (Index c = 0; c < p.statistics.channels; ++c) p.apply(c);
}

void run(const Normalize& p, const Launch& launch) {
  for_each_element(
      launch, p.rows, p.activation.channels, [p](Index at, Index c, ReadLanes read) PCSSL_LAMBDA {
        store(p.out + at, p.activation.channel(c, read).activated(read(p.y + at)), read.lanes);
      });
}

void run(const GradientSums& p, const Launch& launch) {
  const Index size = 2 * p.activation.channels;
  const Index grain = round_up(
      larger(rows_per_task(p.activation.channels), ceil_div(p.rows, kMostParts)), kRowsPerSum);
  sum_parts(ceil_div(p.rows, grain), size, p.sums, [&](double* partial) {
    parallel_ranges(launch, p.rows, grain, [&](Index begin, Index end) {
      add_gradient_sums(p, begin, end, partial + begin / grain * size);
    });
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
