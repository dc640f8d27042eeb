// A k-d tree over points of few channels, with Size points in every leaf but the last.
#pragma once

#include <algorithm>
#include <vector>

#include "common/simd.h"
#include "knn/knn.h"
#include "knn/team.h"
#include "matmul/matmul.h"

namespace pcssl {

// Boxes and points share this formula, so rounding never puts a box beyond one of its points.
template <int Channels, class Gap>
PCSSL_INLINE Floats sum_of_squares(Gap gap) {
  Floats sum{};
  PCSSL_UNROLL
  for (int c = 0; c < Channels; ++c) sum += gap(c) * gap(c);
  return sum;
}

template <int Channels, Index Size>
class Tree {
 public:
  using Corner = float __attribute__((vector_size(4 * kMostDirectChannels)));
  struct Box {
    Corner low, high;
  };
  struct alignas(64) Leaf {
    float x[Channels][Size];
    std::int32_t ids[Size];  // the points' rows in x; negative past the last
    std::int32_t node;

    // From the kLanes points at `first`.
    PCSSL_INLINE Floats squared_distances(Index first, const Box& box) const {
      return sum_of_squares<Channels>([&](int c) PCSSL_LAMBDA {
        const Floats own = load(x[c] + first);
        return smaller(larger(own, splat(box.low[c])), splat(box.high[c])) - own;
      });
    }
  };
  // The leaves [begin, end). Nodes are numbered depth first.
  struct Node {
    std::int32_t number, begin, end;

    bool is_leaf() const { return end - begin == 1; }
    std::int32_t middle() const { return (begin + end) / 2; }
    Node left() const { return {number + 1, begin, middle()}; }
    Node right() const { return {number + 2 * (middle() - begin), middle(), end}; }
  };

  Tree(const Matrix& x, const Team& team) : size_(x.rows), leaves_(ceil_div(size_, Size)) {
    thread_local Scratch<Point> point_scratch;
    thread_local Scratch<Box> box_scratch;
    thread_local Scratch<Leaf> leaf_scratch;
    points_ = point_scratch.reserve(2 * size_), boxes_ = box_scratch.reserve(2 * leaves_);
    stored_ = leaf_scratch.reserve(leaves_);
    for (std::int32_t id = 0; id < size_; ++id) {
      points_[id] = {{}, id};
      for (int c = 0; c < Channels; ++c) points_[id].x[c] = c < x.columns ? *x.at(id, c) : 0;
    }
    // Level by level, until there is a subtree for every thread.
    std::vector<Node> level{root()};
    while (static_cast<Index>(level.size()) < smaller(team.size(), leaves_ / 2)) {
      team.for_each(level.size(), 1, [&](Index i) { split(level[i]); });
      std::vector<Node> below;
      for (const Node& node : level) below.insert(below.end(), {node.left(), node.right()});
      level = below;
    }
    team.for_each(level.size(), 1, [&](Index i) { build(level[i]); });
  }

  Node root() const { return {0, 0, static_cast<std::int32_t>(leaves_)}; }
  const Box& box(Index node) const { return boxes_[node]; }
  const Leaf& leaf(Index number) const { return stored_[number]; }

 private:
  struct Point {
    float x[kMostDirectChannels];
    std::int32_t id;
  };

  void build(Node node) const {
    split(node);
    if (!node.is_leaf()) return build(node.left()), build(node.right());
    Leaf& leaf = stored_[node.begin];
    leaf.node = node.number;
    for (Index i = 0, at = node.begin * Size; i < Size; ++i, ++at) {
      for (int c = 0; c < Channels; ++c) leaf.x[c][i] = at < size_ ? points_[at].x[c] : 0;
      leaf.ids[i] = at < size_ ? points_[at].id : -1;
    }
  }

  // Finds a node's box, and parts its points at the median of the longest side.
  void split(Node node) const {
    Point* const points = points_ + node.begin * Size;
    const Index count = smaller(size_, node.end * Size) - node.begin * Size;
    Corner low = load<Corner>(points[0].x), high = low;
    for (Index i = 1; i < count; ++i) {
      low = smaller(low, load<Corner>(points[i].x)), high = larger(high, load<Corner>(points[i].x));
    }
    boxes_[node.number] = {low, high};
    if (node.is_leaf()) return;
    const Corner sides = high - low;
    int axis = 0;
    for (int c = 1; c < Channels; ++c) axis = sides[c] > sides[axis] ? c : axis;

    // A counting sort leaves only the median's bucket to comparisons, which mispredict.
    constexpr Index kMostBuckets = 1024;
    const Index buckets = smaller(count, kMostBuckets);
    const float origin = low[axis], last = buckets - 1, scale = last / sides[axis];
    const auto bucket = [=](const Point& point) PCSSL_LAMBDA {
      return static_cast<int>(smaller(last, (point.x[axis] - origin) * scale));
    };
    std::int32_t ends[kMostBuckets + 1];
    std::fill_n(ends, buckets + 1, 0);
    Point* const spare = points + size_;
    for (Index i = 0; i < count; ++i) ++ends[bucket(spare[i] = points[i]) + 1];
    std::partial_sum(ends, ends + buckets, ends);
    for (Index i = 0; i < count; ++i) points[ends[bucket(spare[i])]++] = spare[i];
    Point* const median = points_ + node.middle() * Size;
    const int cut = bucket(*median);
    std::nth_element(points + (cut ? ends[cut - 1] : 0), median, points + ends[cut],
                     [=](const Point& a, const Point& b) { return a.x[axis] < b.x[axis]; });
  }

  Index size_, leaves_;
  Point* points_;  // in the order of the leaves, and as many more to sort through
  Box* boxes_;
  Leaf* stored_;
};

}  // namespace pcssl
