// The order in which a wide cloud is cut into blocks of kBlock points.
//
// A network's activations lie near a surface. A large cloud's blocks are therefore the leaves of a
// k-d tree over its shadow on a few main directions. Points are no nearer than their shadows, so
// many pairs of blocks need no product.
#pragma once

#include <cmath>
#include <optional>

#include "knn/shortlists.h"
#include "knn/tree.h"

namespace pcssl {

// The dot product of a - origin with b.
PCSSL_INLINE float dot(const float* a, const float* b, Index channels,
                       const float* origin = nullptr) {
  Floats sum{};
  for_each_vector(channels, [&](Index c, Index lanes) PCSSL_LAMBDA {
    sum +=
        (load(a + c, lanes) - (origin ? load(origin + c, lanes) : Floats{})) * load(b + c, lanes);
  });
  return sum_of_lanes(sum);
}

class Blocks {
 public:
  Blocks(const Matrix& x, const Team& team) {
    thread_local Scratch<float> float_scratch, shadow_scratch;
    thread_local Scratch<std::int32_t> id_scratch;
    const Index channels = x.columns, padded = round_up(x.rows, kBlock);
    const Index step = ceil_div(x.rows, kSamples), samples = ceil_div(x.rows, step);
    const Matrix sample{x.data, samples, channels, step * x.row_stride, 1};
    centre_ = float_scratch.reserve((1 + kDirections + kSamples) * channels);
    find_centre(sample);
    ids_ = id_scratch.reserve(padded);
    float *const directions = centre_ + channels, *const rest = directions + kDirections * channels;
    if (x.rows >= kFewestSorted && find_directions(sample, directions, rest)) {
      float* const shadows = shadow_scratch.reserve(x.rows * kDirections);
      team.for_each(x.rows, 256, [&](Index point) {
        for (Index i = 0; i < kDirections; ++i) {
          shadows[point * kDirections + i] =
              finite_or_zero(dot(x.at(point, 0), directions + i * channels, channels, centre_));
        }
      });
      tree_.emplace(Matrix{shadows, x.rows, kDirections, kDirections, 1}, team);
    }
    for (Index i = 0; i < padded; ++i) {
      ids_[i] = i >= x.rows ? 0 : tree_ ? tree_->leaf(i / kBlock).ids[i % kBlock] : i;
    }
  }

  // Near the middle of the cloud.
  const float* centre() const { return centre_; }
  // Of the points from a place in the order on. The last block is filled up with valid ones.
  const std::int32_t* ids(Index place) const { return ids_ + place; }

  // The squared distances from the shadows of kLanes points to the box round a block's.
  PCSSL_INLINE Floats gaps(Index place, Index block) const {
    if (!tree_) return Floats{};
    return tree_->leaf(place / kBlock)
        .squared_distances(place % kBlock, tree_->box(tree_->leaf(block).node));
  }

 private:
  static constexpr Index kDirections = kMostDirectChannels, kSamples = 64, kFewestSorted = 768;

  void find_centre(const Matrix& sample) const {
    for_each_vector(sample.columns, [&](Index c, Index lanes) PCSSL_LAMBDA {
      Floats sum{};
      for (Index i = 0; i < sample.rows; ++i) sum += load(sample.at(i, c), lanes);
      store(centre_ + c, finite_or_zero(sum / static_cast<float>(sample.rows)), lanes);
    });
  }

  // Each is one step of the power method from the longest of what the earlier ones left of the
  // samples. They are orthonormal to 0.3%, or zero where too little is left for that.
  // Returns whether they hold half of the spread, short of which sorting does not pay.
  bool find_directions(const Matrix& sample, float* directions, float* rest) const {
    const Index channels = sample.columns;
    const float* const end = rest + sample.rows * channels;
    const auto add = [=](float* to, float factor, const float* from) {
      for (Index c = 0; c < channels; ++c) to[c] += factor * from[c];
    };
    for (Index i = 0; i < sample.rows; ++i) {
      for (Index c = 0; c < channels; ++c) rest[i * channels + c] = *sample.at(i, c) - centre_[c];
    }
    std::fill(directions, directions + kDirections * channels, 0.0f);
    const auto spread = [&] { return dot(rest, rest, end - rest); };
    const float whole = spread();
    for (float* direction = directions; direction < directions + kDirections * channels;
         direction += channels) {
      const float* longest = rest;
      float square = 0;
      for (const float* row = rest; row < end; row += channels) {
        if (const float own = dot(row, row, channels); own > square) square = own, longest = row;
      }
      if (!(square > larger(1e-30f, 1e-5f * whole) && square < 1e30f)) break;
      for (const float* row = rest; row < end; row += channels)
        add(direction, dot(row, longest, channels) / square, row);
      const float scale = 1 / std::sqrt(dot(direction, direction, channels));
      for (Index c = 0; c < channels; ++c) direction[c] *= scale;
      for (float* row = rest; row < end; row += channels)
        add(row, -dot(row, direction, channels), direction);
    }
    return spread() < whole / 2;
  }

  float* centre_;
  std::int32_t* ids_;
  std::optional<Tree<kDirections, kBlock>> tree_;
};

}  // namespace pcssl
