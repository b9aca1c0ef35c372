#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <complex>
#include <mutex>
#include <optional>

#include "cpu/backend.h"
#include "evidence/counts.h"

namespace py = pybind11;

namespace daga {

template <class T>
using Array = py::array_t<T, py::array::c_style>;
using PyLists = std::tuple<Array<Index>, Array<Index>, std::optional<Array<std::complex<float>>>>;

void require(bool holds, const char* message) {
  if (!holds) throw std::invalid_argument(message);
}

void require_ids(const Array<Index>& ids, Index lowest, Index limit) {
  require(std::all_of(ids.data(), ids.data() + ids.size(),
                      [=](Index id) { return id >= lowest && id < limit; }),
          "an id is out of range");
}

Index count_of(const PyLists& lists) { return std::get<1>(lists).size() - 1; }

Adjacency checked(const PyLists& lists, Index count, Index limit, bool valued, Index lowest = 0) {
  const auto& [ids, offsets, values] = lists;
  const Index* at = offsets.data();
  require(count >= 0 && offsets.size() == count + 1 && at[0] == 0 && at[count] == ids.size() &&
              std::is_sorted(at, at + count + 1),
          "bad offsets");
  require(!valued || (values && values->size() == ids.size()), "bad values");
  require_ids(ids, lowest, limit);
  return {ids.data(), at, valued ? reinterpret_cast<const Visits*>(values->data()) : nullptr,
          count};
}

// Close to log2(1 + gain * count) / 4: a float's bits are a piecewise linear logarithm.
void compress(const Counts& from, float* to) {
#define DAGA_GAIN(name, gain) gain,
  static constexpr float kGains[] = {DAGA_COUNTS(DAGA_GAIN)};
  for (int i = 0; i < kCounts; ++i)
    to[i] = (bit_cast<int32_t>(1 + kGains[i] * from[i]) - bit_cast<int32_t>(1.f)) * 0x1p-25f;
}

class Evidence {
 public:
  Evidence(std::array<PyLists, 7> lists, Array<float> popularity)
      : lists_(std::move(lists)), popularity_(std::move(popularity)) {
    const Index groups = count_of(lists_[0]), users = count_of(lists_[2]),
                items = count_of(lists_[5]);
    require(popularity_.size() == 4 * items, "bad popularity");
    graph_ = {checked(lists_[0], groups, users, false), checked(lists_[1], groups, items, true),
              checked(lists_[2], users, items, true),   checked(lists_[3], users, items, true),
              checked(lists_[4], users, groups, false), checked(lists_[5], items, users, false),
              checked(lists_[6], items, groups, false), popularity_.data()};
  }

  // Returns (items, offsets, counts). `allocate(n)` gives the float32 [n, kCounts] for the counts.
  py::tuple count(const PyLists& members, const Array<Index>& groups, const Array<Index>& rows,
                  const std::optional<PyLists>& histories, Index extra, bool raw, int threads,
                  const py::function& allocate) {
    const Index queries = groups.size();
    const Adjacency asked = checked(members, queries, graph_.histories.count, false, INT64_MIN);
    const Adjacency lists =
        histories ? checked(*histories, count_of(*histories), graph_.item_users.count, true)
                  : graph_.histories;
    require(rows.size() == asked.offsets[queries] && extra >= 0, "bad query");
    require_ids(rows, -1, lists.count);
    require_ids(groups, -1, graph_.members.count);

    struct Found {
      const Counter* counter;
      Index first, size;
    };
    std::vector<Found> found(queries);
    std::vector<std::unique_ptr<Counter>> busy;
    const Call call{0, threads, 0, nullptr, nullptr};
    const Index *row = rows.data(), *group = groups.data(), work = queries << 14;
    {
      py::gil_scoped_release release;
      run_tasks(call, queries, work, [&] {
        return [&, counter = borrow(busy)](Index q) {
          const Range own = asked[q];
          const Index first = counter->items.size();
          counter->count(graph_,
                         {asked.ids + own.begin, row + own.begin, own.size(), group[q], &lists},
                         extra);
          found[q] = {counter, first, Index(counter->items.size()) - first};
        };
      });
    }
    Array<Index> offsets(queries + 1);
    Index* at = offsets.mutable_data();
    at[0] = 0;
    for (Index q = 0; q < queries; ++q) at[q + 1] = at[q] + found[q].size;
    Array<Index> items(at[queries]);
    auto counts = allocate(at[queries]).cast<Array<float>>();
    require(counts.size() == at[queries] * kCounts, "bad allocation");
    Index* item = items.mutable_data();
    float* out = counts.mutable_data();
    {
      py::gil_scoped_release release;
      launch(call, queries, 1, work, [&](Index q, Index) {
        const auto [counter, first, size] = found[q];
        std::copy_n(counter->items.data() + first, size, item + at[q]);
        for (Index c = 0; c < size; ++c) {
          float* to = out + (at[q] + c) * kCounts;
          if (raw)
            std::copy_n(counter->counts[first + c].data(), kCounts, to);
          else
            compress(counter->counts[first + c], to);
        }
      });
    }
    // After an exception the counters may hold stale sums, and are dropped instead.
    const std::lock_guard lock(mutex_);
    for (auto& counter : busy) idle_.push_back(std::move(counter));
    return py::make_tuple(items, offsets, counts);
  }

 private:
  // Counters are kept between calls, since setting one up costs a pass over the catalogue.
  Counter* borrow(std::vector<std::unique_ptr<Counter>>& busy) {
    const std::lock_guard lock(mutex_);
    if (idle_.empty()) idle_.push_back(std::make_unique<Counter>());
    Counter* counter = busy.emplace_back(std::move(idle_.back())).get();
    idle_.pop_back();
    counter->items.clear();
    counter->counts.clear();
    return counter;
  }

  std::array<PyLists, 7> lists_;  // in the order of Graph's fields
  Array<float> popularity_;
  Graph graph_;
  static inline std::mutex mutex_;
  static inline std::vector<std::unique_ptr<Counter>> idle_;
};

}  // namespace daga

PYBIND11_MODULE(MODULE_NAME, module) {
  py::class_<daga::Evidence>(module, "Evidence")
      .def(py::init<std::array<daga::PyLists, 7>, daga::Array<float>>())
      .def("count", &daga::Evidence::count);
#define DAGA_NAME(name, gain) #name,
  module.attr("NAMES") = std::vector<std::string>{DAGA_COUNTS(DAGA_NAME)};
}
