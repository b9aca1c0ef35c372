// Sorted lists of ids with counts, which take changes at a cost that follows the lists changed.
#pragma once

#include <numeric>
#include <unordered_map>
#include <vector>

#include "evidence/tally.h"

namespace daga {

struct Visits {
  float count, recent;
};

struct List {
  const Id* ids = nullptr;
  const Visits* values = nullptr;
  Index size = 0;

  float count_of(Id id) const {
    const Id* at = std::lower_bound(ids, ids + size, id);
    return at != ids + size && *at == id ? values[at - ids].count : 0;
  }
};

// With room to spare, so that one more row seldom moves the others.
template <class T>
void grow_to(std::vector<T>& rows, Index count) {
  if (count > Index(rows.capacity())) rows.reserve(count + count / 8 + 64);
  if (count > Index(rows.size())) rows.resize(count);
}

class Adjacency {
 public:
  enum Cut { kEvenlySpaced, kMostVisited };

  // Counting reads at most `cap` entries of a list, which bounds its work whatever the data.
  Adjacency(Index cap, Cut cut) : cap_(cap), cut_(cut) {}

  Index count() const { return rows_.size(); }
  void grow(Index rows) {
    grow_to(rows_, rows), grow_to(capped_, rows), grow_to(sizes_, rows), grow_to(roots_, rows);
  }

  // Shows after `settle`. A negative count takes visits back.
  void add(Index row, Index id, Visits visits) { changes_.push_back({Id(row), Id(id), visits}); }

  void settle() {
    settle([](Index, Index) {});
  }

  // Calls `changed(row, its whole size)` for each list that it touches.
  template <class F>
  void settle(F changed) {
    if (changes_.empty()) return;
    sort_changes();
    for (size_t begin = 0, end; begin < changes_.size(); begin = end) {
      const Id row = changes_[begin].row;
      for (end = begin; end < changes_.size() && changes_[end].row == row;) ++end;
      merge(rows_[row], begin, end);
      apply_cap(row);
      changed(row, rows_[row].ids.size());
    }
    changes_.clear();
    if (changes_.capacity() > 1 << 20) changes_.shrink_to_fit();
  }

  // A negative row is empty.
  List whole(Index row) const { return row < 0 ? List{} : rows_[row].list(); }
  List operator[](Index row) const { return row < 0 ? List{} : capped_[row]; }
  Index size(Index row) const { return sizes_[row]; }  // of the capped list
  float root_of_size(Index row) const { return roots_[row]; }

  // Lists lie far apart, and are too short for the hardware to see them coming.
  void expect(Index row) const {
    const List list = (*this)[row];
    prefetch(list.ids, smaller(list.size, 128));
  }
  void expect_with_values(Index row) const {
    const List list = (*this)[row];
    prefetch(list.ids, smaller(list.size, 64)), prefetch(list.values, smaller(list.size, 32));
  }
  void add_to(Tally& tally, Index row, float amount) const {
    const List list = (*this)[row];
    tally.add(list.ids, list.size, amount);
  }

 private:
  struct Change {
    Id row, id;
    Visits visits;
  };
  struct Row {
    std::vector<Id> ids;
    std::vector<Visits> values;
    List list() const { return {ids.data(), values.data(), Index(ids.size())}; }
  };

  // By row, then id. Many changes are first dealt out to their rows.
  void sort_changes() {
    auto before = [](const Change& a, const Change& b) {
      return std::pair(a.row, a.id) < std::pair(b.row, b.id);
    };
    if (Index(changes_.size()) < count() / 16)
      return std::sort(changes_.begin(), changes_.end(), before);
    std::vector<Index> ends(count() + 1);
    for (const Change& change : changes_) ++ends[change.row + 1];
    std::partial_sum(ends.begin(), ends.end(), ends.begin());
    std::vector<Change> dealt(changes_.size());
    for (const Change& change : changes_) dealt[ends[change.row]++] = change;
    for (Index row = 0, begin = 0; row < count(); begin = ends[row++])
      if (!std::is_sorted(dealt.begin() + begin, dealt.begin() + ends[row], before))
        std::sort(dealt.begin() + begin, dealt.begin() + ends[row], before);
    changes_.swap(dealt);
  }

  void merge(Row& row, size_t begin, size_t end) {
    size_t fresh = begin;  // changes_[begin, fresh) become the ids that the row lacks
    bool emptied = false;
    auto at = row.ids.begin();
    for (size_t c = begin; c < end;) {
      Change sum = changes_[c];
      while (++c < end && changes_[c].id == sum.id)
        sum.visits.count += changes_[c].visits.count,
            sum.visits.recent += changes_[c].visits.recent;
      at = std::lower_bound(at, row.ids.end(), sum.id);
      if (at != row.ids.end() && *at == sum.id) {
        Visits& visits = row.values[at - row.ids.begin()];
        visits = {visits.count + sum.visits.count,
                  std::max(visits.recent + sum.visits.recent, 0.f)};
        emptied |= visits.count <= 0;
      } else if (sum.visits.count > 0) {
        changes_[fresh++] = sum;
      }
    }
    size_t old = row.ids.size(), to = old + fresh - begin;
    row.ids.resize(to), row.values.resize(to);
    while (fresh > begin) {
      const Change& change = changes_[--fresh];
      for (; old && row.ids[old - 1] > change.id; --old, --to)
        row.ids[to - 1] = row.ids[old - 1], row.values[to - 1] = row.values[old - 1];
      row.ids[--to] = change.id, row.values[to] = change.visits;
    }
    if (!emptied) return;
    size_t kept = 0;
    for (size_t e = 0; e < row.ids.size(); ++e) {
      row.ids[kept] = row.ids[e], row.values[kept] = row.values[e];
      kept += row.values[kept].count > 0;
    }
    row.ids.resize(kept), row.values.resize(kept);
  }

  void apply_cap(Id number) {
    List list = rows_[number].list();
    if (list.size > cap_) {
      Row& cut = cut_rows_[number];
      cut.ids.clear(), cut.values.clear();
      for (const Index e : cut_ == kEvenlySpaced ? evenly_spaced(list) : most_visited(list))
        cut.ids.push_back(list.ids[e]), cut.values.push_back(list.values[e]);
      list = cut.list();
    }
    capped_[number] = list;
    sizes_[number] = list.size, roots_[number] = std::sqrt(float(larger(list.size, 1)));
  }

  std::vector<Index> evenly_spaced(List list) const {
    std::vector<Index> places(cap_);
    for (Index i = 0; i < cap_; ++i) places[i] = ceil_div(i * list.size, cap_);
    return places;
  }

  // Then the most recent, then the lowest id.
  std::vector<Index> most_visited(List list) const {
    std::vector<Index> places(list.size);
    std::iota(places.begin(), places.end(), 0);
    auto rank = [&](Index e) {
      return std::tuple(-list.values[e].count, -list.values[e].recent, e);
    };
    std::nth_element(places.begin(), places.begin() + cap_, places.end(),
                     [&](Index a, Index b) { return rank(a) < rank(b); });
    places.resize(cap_);
    std::sort(places.begin(), places.end());
    return places;
  }

  Index cap_;
  Cut cut_;
  std::vector<Row> rows_;
  std::vector<List> capped_;
  std::vector<Id> sizes_;
  std::vector<float> roots_;
  std::unordered_map<Id, Row> cut_rows_;
  std::vector<Change> changes_;
};

}  // namespace daga
