#include "dense/blocks.h"
#include "pooled_linear/pooled_linear.h"

namespace pcssl {
namespace {

// Pools the channels [first, first + width) of one cloud, as its rows come in order.
class Pooler {
 public:
  Pooler(const Pool& p, Index cloud, Index first, Index width)
      : p_(p), cloud_(cloud), first_(first), width_(width) {
    thread_local Scratch<Running> running_scratch;
    thread_local Scratch<double> total_scratch;
    running_ = running_scratch.reserve(ceil_div(width, kLanes));
    totals_ = total_scratch.reserve(3 * width);
    std::fill_n(running_, ceil_div(width, kLanes), Running{splat(-kInfinity), {}, {}});
    std::fill_n(totals_, 3 * width, 0.0);
  }

  // A block of y from this point, a multiple of kRowsAtOnce, and this channel on.
  void add(const Matrix y, Index first_point, Index channel) const {
    const Pooler own = *this;  // so that stores cannot alias it
    for (Index row = 0; row < y.rows; row += kRowsAtOnce) {
      const Index last = smaller(y.rows, row + kRowsAtOnce), done = first_point + last;
      const bool flush = done % kRowsPerSum == 0 || done == own.p_.points;
      for_each_vector(y.columns, [&](Index c, Index lanes) PCSSL_LAMBDA {
        const auto constants = own.p_.activation.channel(channel + c, ReadLanes{lanes});
        const Index at = channel - own.first_ + c;
        Running state = own.running_[at / kLanes];
        for (Index r = row; r < last; ++r) {
          state.add(constants, load(y.data + r * y.row_stride + c, lanes),
                    splat_int(first_point + r));
        }
        if (flush) {
          PCSSL_UNROLL
          for (int i = 0; i < 3; ++i) {
            add_lanes(own.totals_ + i * own.width_ + at, state.sums[i], lanes);
            state.sums[i] = Floats{};
          }
        }
        own.running_[at / kLanes] = state;
      });
    }
  }

  void finish() const {
    const Index channels = p_.activation.channels, plane = p_.clouds * channels;
    for (Index c = 0, at = cloud_ * channels + first_; c < width_; ++c, ++at) {
      const Running& state = running_[c / kLanes];
      const float sign = direction(p_.activation.affine[channels + first_ + c]);
      p_.argmax[at] = state.point[c % kLanes];
      p_.pooled[at] = totals_[c] == totals_[c] ? sign * state.best[c % kLanes] : kNaN;
      for (int i = 0; i < 3; ++i) {
        p_.pooled[(i + 1) * plane + at] = static_cast<float>(totals_[i * width_ + c] / p_.points);
      }
    }
  }

 private:
  using Running = Pooling<Floats, Ints>;

  const Pool p_;
  const Index cloud_, first_, width_;
  Running* running_;
  double* totals_;
};

// Runs body(pooler, cloud, first channel, width) for up to `parts` of each cloud's channels.
template <class Body>
void pool_clouds(const Pool& p, const Launch& launch, Index parts, Body body) {
  const Index channels = p.activation.channels, most = round_up(ceil_div(channels, parts), kPanel);
  parts = ceil_div(channels, most);
  parallel_for(launch, p.clouds * parts, [&](Index task) {
    const Index first = task % parts * most, width = smaller(most, channels - first);
    const Pooler pooler(p, task / parts, first, width);
    body(pooler, task / parts, first, width);
    pooler.finish();
  });
}

template <class Format>
void multiply_and_pool(const DensePool& p, const Launch& launch) {
  const Panels w = pack_for_all_threads<Format>(p.weight.transposed(), launch);
  const Index points = p.pool.points;
  const auto each = [&](const Pooler& pooler, Index cloud, Index first, Index width) {
    thread_local Scratch<float> scratch;
    float* const y = scratch.reserve(kBlockRows * kPanel);
    for (Index point = 0; point < points; point += kBlockRows) {
      const Index row = cloud * points + point, rows = smaller(kBlockRows, points - point);
      const Matrix x = left_words<Format>(read_block(p.x, row, rows));
      Lookahead ahead(tile_count(rows, width));
      expect_rows(ahead, p.x, row + rows, smaller(kBlockRows, points - point - rows));
      for (Index c = first; c < first + width; c += kPanel) {
        const Index columns = smaller(kPanel, first + width - c);
        multiply_into<Format>(x, w[c / kPanel], {y, kPanel, columns, false, &ahead});
        pooler.add({y, rows, columns, kPanel, 1}, point, c);
      }
    }
  };
  pool_clouds(p.pool, launch, even_parts(launch, p.pool.clouds), each);
}

}  // namespace

void run(const Pool& p, const Launch& launch) {
  const Index channels = p.activation.channels;
  const auto each = [&](const Pooler& pooler, Index cloud, Index first, Index width) {
    pooler.add({p.y + cloud * p.points * channels + first, p.points, width, channels, 1}, 0, first);
  };
  pool_clouds(p, launch, parts_per_task(launch, p.clouds), each);
}

void run(const DensePool& p, const Launch& launch) {
  with_layer_format(p.bfloat16, p.weight,
                    [&](auto format) { multiply_and_pool<decltype(format)>(p, launch); });
}

}  // namespace pcssl
