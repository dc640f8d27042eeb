// The search in few channels, where neighbouring points walk a k-d tree together.
#pragma once

#include "knn/distinct.h"
#include "knn/tree.h"

namespace pcssl {

constexpr Index kLeaf = 32;  // points

// Offers the kLanes queries from `first` on, in the tree's order, their own leaf and then the
// siblings of its ancestors, each with its nearer half first.
template <int Channels>
void walk_outwards(const Tree<Channels, kLeaf> tree, Index first, unsigned present,
                   Shortlists<WholeKeys>& lists) {
  using Node = typename Tree<Channels, kLeaf>::Node;
  constexpr int kDeepest = 32;
  const auto& own = tree.leaf(first / kLeaf);
  const Index place = first % kLeaf;
  Node stack[2 * kDeepest], node = tree.root();
  int depth = 0;
  while (!node.is_leaf()) {
    const bool left = first / kLeaf < node.middle();
    stack[depth++] = left ? node.right() : node.left(), node = left ? node.left() : node.right();
  }
  const auto centre = [&](Node of) { return tree.box(of.number).low + tree.box(of.number).high; };
  const auto remoteness = [&, home = centre(node)](Node other) PCSSL_LAMBDA {
    const auto squares = (centre(other) - home) * (centre(other) - home);
    return (squares[0] + squares[1]) + (squares[2] + squares[3]);
  };
  for (stack[depth++] = node; depth > 0;) {
    node = stack[--depth];
    const Floats gaps = own.squared_distances(place, tree.box(node.number));
    const unsigned takers = lists.takers(bits_of(gaps)) & present;
    if (!takers) continue;
    if (!node.is_leaf()) {
      const bool left_first = remoteness(node.left()) < remoteness(node.right());
      stack[depth + left_first] = node.left(), stack[depth + !left_first] = node.right();
      depth += 2;
      continue;
    }
    const auto& leaf = tree.leaf(node.begin);
    const auto ids = [&](int i) PCSSL_LAMBDA { return load<Ints>(leaf.ids + i); };
    const auto distances = [&](int query, int i) PCSSL_LAMBDA {
      const auto gap = [&](int c)
                           PCSSL_LAMBDA { return load(leaf.x[c] + i) - own.x[c][place + query]; };
      return larger(bits_of(sum_of_squares<Channels>(gap)), ids(i) >> 31 & kAbsent);
    };
    lists.offer<kLeaf>(takers, distances, ids);
  }
}

template <int Channels>
void search_by_tree(const DistinctPoints& cloud, const Team& team) {
  const Tree<Channels, kLeaf> tree(cloud.rows(), team);
  team.for_each(ceil_div(cloud.rows().rows, kLanes), 8, [&](Index group) {
    thread_local Scratch<Doubles> scratch;
    const Index first = group * kLanes, lanes = smaller(kLanes, cloud.rows().rows - first);
    Shortlists<WholeKeys> lists;
    lists.start({}, cloud.wanted(), scratch.reserve(lists.room(cloud.wanted())));
    walk_outwards(tree, first, first_lanes(lanes), lists);
    cloud.write(load<Ints>(tree.leaf(first / kLeaf).ids + first % kLeaf), lanes, lists);
  });
}

}  // namespace pcssl
