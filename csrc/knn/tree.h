// The search in few channels: a k-d tree whose leaves ask for their neighbours together.
#pragma once

#include <vector>

#include "knn/distinct.h"

namespace pcssl {

template <int Channels>
class Tree {
 public:
  Tree(const DistinctPoints& cloud, const Team& team)
      : cloud_(cloud), size_(cloud.rows().rows), leaves_(ceil_div(size_, kLeaf)) {
    thread_local Scratch<Point> point_scratch;
    thread_local Scratch<Box> box_scratch;
    thread_local Scratch<Leaf> leaf_scratch;
    points_ = point_scratch.reserve(2 * size_), boxes_ = box_scratch.reserve(2 * leaves_);
    stored_ = leaf_scratch.reserve(leaves_);
    for (std::int32_t id = 0; id < size_; ++id) {
      points_[id] = {{}, id};
      std::copy_n(cloud.rows().at(id, 0), cloud.rows().columns, points_[id].x);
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

  void search(const Team& team) const {
    team.for_each(ceil_div(size_, kLanes), 8, [&](Index group) {
      thread_local Scratch<Doubles> scratch;
      const Index first = group * kLanes, lanes = smaller(kLanes, size_ - first);
      const Leaf& leaf = stored_[first / kLeaf];
      Queries queries;
      for (int c = 0; c < Channels; ++c) queries.x[c] = load(leaf.x[c] + first % kLeaf);
      queries.present = first_lanes(lanes);
      queries.lists.start({}, cloud_.wanted(),
                          scratch.reserve(queries.lists.room(cloud_.wanted())));
      visit_outwards(queries, first / kLeaf);
      cloud_.write(load<Ints>(leaf.ids + first % kLeaf), lanes, queries.lists);
    });
  }

 private:
  static constexpr Index kLeaf = 32;  // points
  static constexpr int kDeepest = 32;
  using Corner = float __attribute__((vector_size(4 * kMostDirectChannels)));

  struct Point {
    float x[kMostDirectChannels];
    std::int32_t id;
  };
  struct Leaf {
    float x[Channels][kLeaf];
    std::int32_t ids[kLeaf];  // negative past the last point
  };
  struct Box {
    Corner low, high;
  };
  // The leaves [begin, end). Nodes are numbered depth first.
  struct Node {
    std::int32_t number, begin, end;

    bool is_leaf() const { return end - begin == 1; }
    std::int32_t middle() const { return (begin + end) / 2; }
    Node left() const { return {number + 1, begin, middle()}; }
    Node right() const { return {number + 2 * (middle() - begin), middle(), end}; }
  };
  struct Queries {
    Floats x[Channels];
    unsigned present;
    Shortlists<WholeKeys> lists;

    // Boxes and points share this formula, so rounding never puts a box beyond one of its points.
    template <class Difference>
    static PCSSL_INLINE Ints squared(Difference difference) {
      Floats sum{};
      PCSSL_UNROLL
      for (int c = 0; c < Channels; ++c) sum += difference(c) * difference(c);
      return bits_of(sum);
    }

    PCSSL_INLINE unsigned takers(const Box& box) const {
      const auto gap = [&](int c) PCSSL_LAMBDA {
        return smaller(larger(x[c], splat(box.low[c])), splat(box.high[c])) - x[c];
      };
      return present & lists.takers(squared(gap));
    }

    PCSSL_INLINE void meet(const Leaf& leaf, unsigned takers) {
      const auto ids = [&](int i) PCSSL_LAMBDA { return load<Ints>(leaf.ids + i); };
      const auto distances = [&](int query, int i) PCSSL_LAMBDA {
        const auto gap = [&](int c) PCSSL_LAMBDA { return load(leaf.x[c] + i) - x[c][query]; };
        return larger(squared(gap), ids(i) >> 31 & kAbsent);
      };
      lists.template offer<kLeaf>(takers, distances, ids);
    }
  };

  Node root() const { return {0, 0, static_cast<std::int32_t>(leaves_)}; }

  void build(Node node) const {
    split(node);
    if (!node.is_leaf()) return build(node.left()), build(node.right());
    Leaf& leaf = stored_[node.begin];
    for (Index i = 0, at = node.begin * kLeaf; i < kLeaf; ++i, ++at) {
      for (int c = 0; c < Channels; ++c) leaf.x[c][i] = at < size_ ? points_[at].x[c] : 0;
      leaf.ids[i] = at < size_ ? points_[at].id : -1;
    }
  }

  // Finds a node's box, and parts its points at the median of the longest side.
  void split(Node node) const {
    Point* const points = points_ + node.begin * kLeaf;
    const Index count = smaller(size_, node.end * kLeaf) - node.begin * kLeaf;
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
    Point* const median = points_ + node.middle() * kLeaf;
    const int cut = bucket(*median);
    std::nth_element(points + (cut ? ends[cut - 1] : 0), median, points + ends[cut],
                     [=](const Point& a, const Point& b) { return a.x[axis] < b.x[axis]; });
  }

  // The queries' own leaf, then the siblings of its ancestors, each with its nearer half first.
  void visit_outwards(Queries& queries, Index own) const {
    Node stack[2 * kDeepest], node = root();
    int depth = 0;
    while (!node.is_leaf()) {
      const bool left = own < node.middle();
      stack[depth++] = left ? node.right() : node.left(), node = left ? node.left() : node.right();
    }
    const Corner centre = boxes_[node.number].low + boxes_[node.number].high;
    const auto remoteness = [&](Node other) PCSSL_LAMBDA {
      const Corner offset = boxes_[other.number].low + boxes_[other.number].high - centre;
      const Corner squares = offset * offset;
      return (squares[0] + squares[1]) + (squares[2] + squares[3]);
    };
    for (stack[depth++] = node; depth > 0;) {
      node = stack[--depth];
      const unsigned takers = queries.takers(boxes_[node.number]);
      if (!takers) continue;
      if (node.is_leaf()) {
        queries.meet(stored_[node.begin], takers);
      } else {
        const bool left_first = remoteness(node.left()) < remoteness(node.right());
        stack[depth + left_first] = node.left(), stack[depth + !left_first] = node.right();
        depth += 2;
      }
    }
  }

  const DistinctPoints& cloud_;
  const Index size_, leaves_;
  Point* points_;  // in the order of the leaves, and as many more to sort through
  Box* boxes_;
  Leaf* stored_;
};

}  // namespace pcssl
