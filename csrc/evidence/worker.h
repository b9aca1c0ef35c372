// Counts many requests, each on one thread.
#pragma once

#include "evidence/counts.h"
#include "evidence/lifts.h"
#include "evidence/situation.h"

namespace daga {

// One thread's counters, and a row of results for each candidate of its requests.
class Worker {
 public:
  void clear() { items_.clear(); }
  Index size() const { return items_.size(); }
  const Id* items() const { return items_.data(); }
  const float* results() const { return results_.data(); }

  void count(const Graph& graph, const Request& request, const Search& search, Index counts) {
    found_.reset(graph.item_count(), counts);
    plain_.gather(graph, request, search, found_);
    if (counts > kPlainCounts) situation_.gather(graph, request, found_);
    plain_.complete(graph, request, found_);
    if (counts > kPlainCounts) situation_.complete(graph, request, found_);
  }

  // Each of these keeps something of the request that was counted last.
  void keep_raw(Index counts) {
    std::copy_n(found_.row(0), found_.size() * counts, new_rows(counts));
  }
  void keep_on_log_scale(Index counts) {
    float* to = new_rows(counts);
    for (Index c = 0; c < found_.size(); ++c, to += counts)
      each_word_vector<false>(counts, [&](Index i, Index n) {
        store(to + i, on_log_scale(load(found_.row(c) + i, n), load(kGains + i, n)), n);
      });
  }
  void keep_lifts(const LiftNetwork& network) { lifter_.lift(network, found_, new_rows(1)); }

 private:
  float* new_rows(Index width) {
    const Index used = size() * width, needed = used + found_.size() * width;
    if (needed > room_) {
      Scratch larger_room(room_ = 2 * needed);
      std::copy_n(results_.data(), used, larger_room.data());
      results_ = std::move(larger_room);
    }
    items_.insert(items_.end(), found_.items(), found_.items() + found_.size());
    return results_.data() + used;
  }

  Candidates found_;
  PlainCounter plain_;
  SituationCounter situation_;
  Lifter lifter_;
  std::vector<Id> items_;
  Scratch results_;
  Index room_ = 0;
};

}  // namespace daga
