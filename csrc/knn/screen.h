// The search in many channels. Rounded distances pick a few candidates more than are wanted, and
// float32 differences decide wherever the rounding could have changed their order.
#pragma once

#include "knn/distinct.h"
#include "knn/rounded.h"

namespace pcssl {

template <class Keys>
class Screen {
 public:
  Screen(const DistinctPoints& cloud, const RoundedCloud& rounded, Keys keys)
      : cloud_(cloud), rounded_(rounded), keys_(keys), size_(cloud.rows().rows) {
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
    const Index parts = team.size() == 1 ? 1 : smaller<Index>(2 * team.size(), blocks);
    const auto edge = [&](Index part) { return smaller(size_, blocks * part / parts * kBlock); };
    for (Index round = 0; round < parts; ++round) {
      team.for_each(parts, 1, [&](Index a) {
        const Index b = (round + parts - a) % parts;
        if (a <= b) meet(edge(a), edge(a + 1), edge(b), edge(b + 1));
      });
    }
    team.for_each(ceil_div(size_, kLanes), 8, [&](Index i) { decide(i * kLanes, unsure); });
  }

 private:
  static constexpr Index kBand = 64 * kBlock;  // points that stay in cache while later ones pass
  static constexpr Index kSparse = 2048;       // after so many, most blocks offer a query nothing

  // Introduces the points [begin, end) and [from, to), the same or later ones, to each other.
  void meet(Index begin, Index end, Index from, Index to) const {
    for (Index band = begin; band < end; band += kBand) {
      for (Index column = larger(from, band); column < to; column += kBlock) {
        const Index last = std::min({end, band + kBand, column + kBlock});
        for (Index row = band; row < last; row += kBlock) meet_blocks(row, column);
      }
    }
  }

  void meet_blocks(Index row, Index column) const {
    alignas(64) std::int32_t distances[kBlock][kBlock];
    const Index height = smaller(kBlock, size_ - row), width = smaller(kBlock, size_ - column);
    for (Index i = 0; i < width; i += kPanel) {
      rounded_.distances(row, height, column + i, distances[0] + i);
    }
    for (Index i = 0; i < height && width < kBlock; ++i) {
      std::fill(distances[i] + width, distances[i] + kBlock, kAbsent);
    }
    for (Index i = 0; i < height; i += kLanes) {
      Shortlists<Keys>& lists = lists_[(row + i) / kLanes];
      const unsigned queries = column < kSparse ? kEveryLane : lists.takers_of_rows(distances[i]);
      lists.offer_rows(distances[i], column, queries & first_lanes(height - i));
    }
    // Distances are symmetric, so the later points read the same ones.
    for (Index i = 0; i < width && row < column; i += kLanes) {
      Shortlists<Keys>& lists = lists_[(column + i) / kLanes];
      const unsigned queries =
          row < kSparse ? kEveryLane : lists.takers_of_columns(distances[0] + i);
      lists.offer_columns(distances[0] + i, row, queries);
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
      neighbor.distances[lane] = distance(first + lane, neighbor.ids[lane]);
    }
    sort_again(nearest);
    cloud_.write(splat_int(first) + lane_numbers(), lanes, nearest);
    for (unsigned bits = open; bits; bits &= bits - 1) unsure(first + __builtin_ctz(bits));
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
  const RoundedCloud& rounded_;
  const Keys keys_;
  const Index size_;
  Index length_;
  Shortlists<Keys>* lists_;  // for each kLanes points
};

}  // namespace pcssl
