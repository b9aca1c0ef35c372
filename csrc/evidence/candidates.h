// The names of the counts, a request, and the table of counts that is built for it.
#pragma once

#include "cpu/simd.h"
#include "evidence/graph.h"

namespace daga {

// Each count, with the gain that it gets before its logarithm. docs/models.md explains them.
#define DAGA_COUNTS(X)         \
  X(members_with_item, 1)      \
  X(share_of_members, 4)       \
  X(focused_members, 16)       \
  X(member_visits, 1)          \
  X(recent_member_visits, 8)   \
  X(members_in_company, 1)     \
  X(visits_in_company, 1)      \
  X(share_in_company, 32)      \
  X(overlapping_groups, 32)    \
  X(close_groups, 1)           \
  X(focused_groups, 128)       \
  X(closest_group, 8)          \
  X(subgroups, 4)              \
  X(recent_overlap, 64)        \
  X(own_visits, 1)             \
  X(recent_own_visits, 8)      \
  X(groups_like_own, 256)      \
  X(nearest_like_own, 256)     \
  X(users_like_own, 256)       \
  X(users_like_members, 256)   \
  X(nearest_like_members, 256) \
  X(focused_like_own, 4096)    \
  X(regressed_own, 64)         \
  X(group_size, 1)             \
  X(own_total, 1)              \
  X(history_total, 0.1f)       \
  X(company_total, 0.5f)       \
  X(overlap_total, 4)          \
  X(item_users, 1)             \
  X(item_groups, 1)            \
  X(item_visits, 1)            \
  X(item_recent_visits, 4)

// Those that depend on the request's time, place and contexts. docs/timed.md explains them.
#define DAGA_SITUATION_COUNTS(X) \
  X(members_today, 16)           \
  X(members_this_week, 16)       \
  X(members_this_season, 8)      \
  X(members_freshness, 2000)     \
  X(members_at_this_hour, 8)     \
  X(last_item, 8)                \
  X(follows_last, 128)           \
  X(visits_after_last, 2)        \
  X(beside_recent, 256)          \
  X(companions_today, 64)        \
  X(users_like_recent, 256)      \
  X(lift_after_this_pause, 4)    \
  X(hours_of_pause, 4)           \
  X(item_all_visits, 1)          \
  X(trend_now, 16)               \
  X(trend_today, 8)              \
  X(trend_this_week, 4)          \
  X(trend_this_season, 2)        \
  X(item_freshness, 2000)        \
  X(item_age, 0.5f)              \
  X(visits_at_this_hour, 1)      \
  X(share_at_this_hour, 4)       \
  X(share_at_this_week_slot, 2)  \
  X(share_on_this_day, 4)        \
  X(close_to_here, 64)           \
  X(close_to_recent, 256)        \
  X(close_to_usual, 256)         \
  X(in_usual_area, 32)           \
  X(hours_since_here, 4)         \
  X(hours_since_newest, 4)       \
  X(knows_hour, 3)               \
  X(hours_since_first, 0.1f)     \
  X(visits_in_context, 1)        \
  X(lift_in_context, 8)          \
  X(members_in_context, 8)       \
  X(knows_context, 3)

#define DAGA_NAME(name, gain) name,
enum Count { DAGA_COUNTS(DAGA_NAME) DAGA_SITUATION_COUNTS(DAGA_NAME) kAllCounts };
#undef DAGA_NAME
constexpr int kPlainCounts = item_recent_visits + 1;
#define DAGA_GAIN(name, gain) gain,
constexpr float kGains[] = {DAGA_COUNTS(DAGA_GAIN) DAGA_SITUATION_COUNTS(DAGA_GAIN)};
#undef DAGA_GAIN

// Close to log2(1 + gain * count) / 4: a float's bits are a piecewise linear logarithm.
DAGA_INLINE Vec on_log_scale(Vec counts, Vec gains) {
  typedef int32_t Integers __attribute__((vector_size(sizeof(Vec))));
  const Integers above_one = Integers(1 + gains * counts) - bit_cast<int32_t>(1.f);
  return __builtin_convertvector(above_one, Vec) * 0x1p-25f;
}

// As the Search of ops/counts/signature.py.
struct Search {
  Index related, related_per_item, neighbours;
  float regression_step;
  bool regression_by_rarity;
};

struct Request {
  const Index* users;  // -1 - n stands for the n-th newcomer
  Index size, group;   // -1 for a group never seen
  const Adjacency* newcomers;
  double time;
  bool has_hour;
  Place near;
  const Index* contexts;  // a value for each context, or -1
  Index context_count;

  List history(const Graph& graph, Index member) const {
    const Index user = users[member];
    return user < 0 ? (*newcomers)[-1 - user] : graph.histories[user];
  }
};

// One request's items, each with a row of counts.
class Candidates {
 public:
  void reset(Index catalog, Index width) {
    Id* slots = slots_.data();
    std::for_each(items(), items() + size_, [=](Id item) { slots[item] = -1; });
    if (Index(slots_.size()) < catalog) slots_.resize(catalog, -1);
    size_ = 0, width_ = width;
  }

  Index size() const { return size_; }
  Id item(Index c) const { return items_[c]; }
  const Id* items() const { return items_.data(); }
  float* row(Index c) { return counts_.data() + c * width_; }
  const float* row(Index c) const { return counts_.data() + c * width_; }
  bool has(Index item) const { return slots_[item] >= 0; }
  float* find(Index item) { return has(item) ? row(slots_[item]) : nullptr; }

  // The item's row, which starts at zero. It stays valid until the next call.
  DAGA_INLINE float* include(Index item) {
    if (const Id id = item; !has(item)) include(&id, 1);
    return row(slots_[item]);
  }

  // Calls `f(row, visits)` for each item of the list, once all are included.
  template <class F>
  DAGA_INLINE void include(List list, F f) {
    include(list.ids, list.size);
    const Id* slots = slots_.data();
    float* rows = counts_.data();
    for (Index e = 0, width = width_; e < list.size; ++e)
      f(rows + slots[list.ids[e]] * width, list.values[e]);
  }

  // The `limit` best items of a Tally or a Reached that are no candidates yet.
  template <class Weights>
  void include_best(Weights& weights, Index limit) {
    auto unlisted = [&](Index item, float weight) { return weight * !has(item); };
    best_.clear();
    for (const uint64_t key : weights.best(limit, unlisted)) best_.push_back(RankKey::item(key));
    include(best_.data(), best_.size());
  }

 private:
  DAGA_INLINE void include(const Id* ids, Index count) {
    if (size_ + count > Index(items_.size())) make_room(size_ + count);
    Id *slots = slots_.data(), *items = items_.data(), end = size_;
    for (Index e = 0; e < count; ++e) {  // with no branch, which could not be foreseen
      const Id item = ids[e], known = slots[item], is_new = known < 0;
      items[end] = item, slots[item] = known + (-is_new & (end + 1));
      end += is_new;
    }
    if (end > size_) memset(row(size_), 0, (end - size_) * width_ * sizeof(float));
    size_ = end;
  }

  void make_room(Index candidates) {
    items_.resize(2 * candidates + 1024);
    counts_.resize(items_.size() * kAllCounts);
  }

  std::vector<Id> items_, slots_;  // slots_: each item's place in items_, or -1
  std::vector<Id> best_;
  std::vector<float> counts_;
  Index size_ = 0, width_ = kPlainCounts;
};

}  // namespace daga
