// The search in many channels. Rounded distances pick a few candidates more than are wanted, and
// float32 differences decide wherever the rounding could have changed their order.
#pragma once

#include "knn/distinct.h"
#include "knn/rounded.h"

namespace pcssl {

template <class Keys>
class Screen {
 public:
  Screen(const DistinctPoints& cloud, const Blocks& blocks, const RoundedCloud& rounded, Keys keys)
      : cloud_(cloud), blocks_(blocks), rounded_(rounded), keys_(keys), size_(cloud.rows().rows) {
    thread_local Scratch<Shortlists<Keys>> list_scratch;
    thread_local Scratch<typename Keys::Key> key_scratch;
    // More neighbours stand closer together, and more channels round worse.
    const auto spare =
        static_cast<Index>(2 + cloud.wanted() * std::sqrt(cloud.rows().columns) / 80);
    length_ = smaller(size_, round_up(cloud.wanted() + spare, Shortlists<Keys>::kStep));
    const Index groups = ceil_div(size_, kLanes), room = Shortlists<Keys>::room(length_);
    lists_ = list_scratch.reserve(groups);
    auto* const sorted = key_scratch.reserve(groups * room);
    for (Index i = 0; i < groups; ++i) lists_[i].start(keys, length_, sorted + i * room);
  }

  // Writes the rows that it can vouch for, and calls unsure(id) for the others.
  template <class Unsure>
  void search(const Team& team, Unsure unsure) const {
    // A pair of parts changes the lists of both, so a round holds pairs with no part in common.
    const Index blocks = ceil_div(size_, kBlock);
    Index parts = 1;
    while (team.size() > 1 && parts < 2 * team.size() && 2 * parts <= blocks) parts *= 2;
    const auto part = [&](Index i) { return Run{blocks * i / parts, blocks * (i + 1) / parts}; };
    for (Index round = 0; round < parts; ++round) {
      team.for_each(parts, 1, [&](Index i) {
        if (i <= (i ^ round)) meet(part(i), part(i ^ round));
      });
    }
    team.for_each(ceil_div(size_, kLanes), 8, [&](Index i) { decide(i * kLanes, unsure); });
  }

 private:
  // Between blocks so far apart, few queries take anything.
  static constexpr Index kSparse = 1024;

  struct Run {  // of blocks
    Index begin, end;

    Index size() const { return end - begin; }
    Run half(int i) const {
      return i ? Run{(begin + end) / 2, end} : Run{begin, (begin + end) / 2};
    }
  };

  // Introduces the points of `a` and `b`, the same run or a later one, to each other. Halving keeps
  // the work in cache, and lowers the bars with near blocks before far ones come.
  void meet(Run a, Run b) const {
    if (a.size() + b.size() == 2) {
      meet_blocks(a.begin * kBlock, b.begin * kBlock);
    } else if (a.begin == b.begin) {
      meet(a.half(0), a.half(0)), meet(a.half(1), a.half(1)), meet(a.half(0), a.half(1));
    } else if (a.size() > b.size()) {
      meet(a.half(1), b), meet(a.half(0), b);
    } else {
      meet(a, b.half(0)), meet(a, b.half(1));
    }
  }

  // The queries of the block at `first` that could take a point of the one at `other`.
  PCSSL_INLINE std::uint64_t takers(Index first, Index other) const {
    std::uint64_t queries = 0;
    for (Index place = first; place < smaller(size_, first + kBlock); place += kLanes) {
      const Ints least = rounded_.at_least(blocks_.gaps(place, other / kBlock));
      queries |= std::uint64_t{lists_[place / kLanes].takers(least) & first_lanes(size_ - place)}
                 << (place - first);
    }
    return queries;
  }

  void meet_blocks(Index row, Index column) const {
    const std::uint64_t rows = takers(row, column),
                        columns = row < column ? takers(column, row) : 0;
    if (!rows && !columns) return;
    alignas(64) std::int32_t distances[kBlock][kBlock];
    const Index height = smaller(kBlock, size_ - row), width = smaller(kBlock, size_ - column);
    for (Index i = 0; i < width; i += kPanel) {
      rounded_.distances(row, height, column + i, distances[0] + i);
    }
    for (Index i = 0; i < height && width < kBlock; ++i) {
      std::fill(distances[i] + width, distances[i] + kBlock, kAbsent);
    }
    const auto ids = [&](Index first) {
      return [from = blocks_.ids(first)](int i) { return load<Ints>(from + i); };
    };
    const bool sparse = (row ^ column) >= kSparse;
    for (Index i = 0; i < kBlock; i += kLanes) {
      if (unsigned queries = rows >> i & kEveryLane) {
        Shortlists<Keys>& lists = lists_[(row + i) / kLanes];
        if (sparse) queries &= lists.takers_of_rows(distances[i]);
        lists.offer_rows(distances[i], ids(column), queries);
      }
      // Distances are symmetric, so the later points read the same ones.
      if (unsigned queries = columns >> i & kEveryLane) {
        Shortlists<Keys>& lists = lists_[(column + i) / kLanes];
        if (sparse) queries &= lists.takers_of_columns(distances[0] + i);
        lists.offer_columns(distances[0] + i, ids(row), queries);
      }
    }
  }

  // Writes the rows of the kLanes points from `first` on.
  template <class Unsure>
  void decide(Index first, Unsure unsure) const {
    thread_local Scratch<Neighbor> neighbor_scratch;
    thread_local Scratch<std::int32_t> doubt_scratch;
    Neighbor* const nearest = neighbor_scratch.reserve(length_);
    std::int32_t* const doubts = doubt_scratch.reserve(length_ * kLanes);
    Shortlists<Keys>& lists = lists_[first / kLanes];
    lists.finish();
    const std::int32_t* const queries = blocks_.ids(first);
    const Index wanted = cloud_.wanted(), lanes = smaller(kLanes, size_ - first);
    // Those past the wanted ones only matter if they could replace the last of them.
    const auto may_move_up = [&](Index place) PCSSL_LAMBDA {
      const Ints rival = lists.distances(smaller(place, wanted) - 1);
      return rounded_.may_swap(rival, lists.distances(place), keys_.lost);
    };
    const unsigned open = length_ < size_ ? may_move_up(length_ - 1) & first_lanes(lanes) : 0;
    Index count = 0;
    unsigned up = 0;
    for (Index place = 0; place < length_; ++place) {
      const Floats distances = __builtin_convertvector(lists.distances(place), Floats);
      nearest[place] = {distances * rounded_.unit(), lists.ids(place)};
      const unsigned down = place + 1 < length_ ? may_move_up(place + 1) : 0;
      const unsigned doubted = (up | down) & first_lanes(lanes) & ~open;
      store_chosen(doubts + count, splat_int(place * kLanes) + lane_numbers(), doubted);
      count += count_bits(doubted);
      up = down;
    }
    for (Index i = 0; i < count; ++i) {
      Neighbor& neighbor = nearest[doubts[i] / kLanes];
      const Index lane = doubts[i] % kLanes;
      neighbor.distances[lane] = distance(queries[lane], neighbor.ids[lane]);
    }
    sort_again(nearest);
    cloud_.write(load<Ints>(queries), lanes, nearest);
    for (unsigned bits = open; bits; bits &= bits - 1) unsure(queries[__builtin_ctz(bits)]);
  }

  PCSSL_INLINE float distance(Index from, Index to) const {
    const float *a = cloud_.rows().at(from, 0), *b = cloud_.rows().at(to, 0);
    Floats squares{};
    for_each_vector(cloud_.rows().columns, [&](Index c, Index lanes) PCSSL_LAMBDA {
      const Floats difference = load(a + c, lanes) - load(b + c, lanes);
      squares += difference * difference;
    });
    return sum_of_lanes(squares);
  }

  // An insertion sort, since little is out of order.
  void sort_again(Neighbor* nearest) const {
    for (Index next = 1; next < length_; ++next) {
      for (Index place = next; place > 0; --place) {
        const Neighbor a = nearest[place - 1], b = nearest[place];
        const Ints lead = bits_of(b.distances) - bits_of(a.distances) + (b.ids < a.ids);
        if (at_most_bits(Ints{}, lead) == kEveryLane) break;
        nearest[place - 1] = {smaller(a.distances, b.distances), lead < 0 ? b.ids : a.ids};
        nearest[place] = {larger(a.distances, b.distances), lead < 0 ? a.ids : b.ids};
      }
    }
  }

  const DistinctPoints& cloud_;
  const Blocks& blocks_;
  const RoundedCloud& rounded_;
  const Keys keys_;
  const Index size_;
  Index length_;
  Shortlists<Keys>* lists_;  // for each kLanes points
};

}  // namespace pcssl
