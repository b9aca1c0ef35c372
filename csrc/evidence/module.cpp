// The bindings of the counts, which check every id and size before the graph sees it.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <map>

#include "cpu/backend.h"
#include "evidence/worker.h"

namespace py = pybind11;
using namespace py::literals;

namespace daga {

template <class T>
using Array = py::array_t<T, py::array::c_style | py::array::forcecast>;
template <class T>
using Optional = std::optional<Array<T>>;

void require(bool holds, const char* message) {
  if (!holds) throw std::invalid_argument(message);
}

void require_ids(const Array<Index>& ids, Index lowest, Index limit) {
  require(std::all_of(ids.data(), ids.data() + ids.size(),
                      [=](Index id) { return id >= lowest && id < limit; }),
          "an id is out of range");
}

void require_offsets(const Array<Index>& offsets, Index entries) {
  const Index *at = offsets.data(), size = offsets.size();
  require(size && at[0] == 0 && at[size - 1] == entries && std::is_sorted(at, at + size),
          "bad offsets");
}

// Returns the number of contexts.
Index require_contexts(const Optional<Index>& contexts, Index rows) {
  if (!contexts) return 0;
  require(contexts->ndim() == 2 && contexts->shape(0) == rows, "contexts must be [rows, contexts]");
  require_ids(*contexts, -1, INT32_MAX);
  return contexts->shape(1);
}

Place place_of(const Array<double>& degrees, Index row) {
  const double latitude = degrees.at(row, 0), longitude = degrees.at(row, 1);
  require(!std::isinf(latitude) && !std::isinf(longitude), "a coordinate is infinite");
  return Place::at(latitude, longitude);
}

void add_members(Graph& graph, const Array<Index>& groups, const Array<Index>& users) {
  require(groups.size() == users.size(), "groups and users must pair up");
  require_ids(groups, 0, graph.group_count());
  require_ids(users, 0, graph.user_count());
  for (Index i = 0; i < groups.size(); ++i)
    graph.members.add(groups.data()[i], users.data()[i], {1, 0});
  graph.settle();
}

void place_items(Graph& graph, const Array<Index>& items, const Array<double>& degrees) {
  require(graph.timeline.has_value(), "places need times");
  require_ids(items, 0, graph.item_count());
  for (Index i = 0; i < items.size(); ++i)
    graph.timeline->places[items.data()[i]] = place_of(degrees, i);
}

// Who made the visits.
enum Party { kUser, kGroup, kGroupAndHistories, kHistoryAlone };

void add_visits(Graph& graph, Party party, const Array<Index>& owners, const Array<Index>& items,
                float count, const Optional<float>& recent, const Optional<double>& seconds,
                const Optional<Index>& contexts) {
  const Index size = items.size(), context_count = require_contexts(contexts, size);
  const bool by_group = party == kGroup || party == kGroupAndHistories;
  require(owners.size() == size && (!recent || recent->size() == size) &&
              (!seconds || seconds->size() == size),
          "every column must have a value for each visit");
  require(count == 1 || count == -1, "a visit is added or taken back");
  require(!seconds || (count == 1 && std::none_of(seconds->data(), seconds->data() + size,
                                                  [](double time) { return std::isinf(time); })),
          "a timed visit counts once, at a finite time");
  require_ids(owners, 0, by_group ? graph.group_count() : graph.user_count());
  require_ids(items, 0, graph.item_count());
  for (Index i = 0; i < size; ++i) {
    const Visit visit{items.data()[i],
                      {count, recent ? count * recent->data()[i] : 0},
                      seconds ? seconds->data()[i] : NAN,
                      contexts ? contexts->data() + i * context_count : nullptr,
                      context_count};
    const Index owner = owners.data()[i];
    if (by_group)
      graph.add_group_visit(owner, visit, party == kGroupAndHistories);
    else if (party == kUser)
      graph.add_solo_visit(owner, visit);
    else
      graph.add_to_history(owner, visit.item, visit.visits);
  }
  graph.settle();
}

// (ids, offsets, values), where `write(row, ids, values)` fills `size(row)` entries.
template <class Value, class Size, class Write>
py::tuple packed(const Array<Index>& rows, Size size, Write write) {
  Array<Index> offsets(rows.size() + 1);
  Index* at = offsets.mutable_data();
  at[0] = 0;
  for (Index r = 0; r < rows.size(); ++r) at[r + 1] = at[r] + size(rows.data()[r]);
  Array<Index> ids(at[rows.size()]);
  Array<Value> values(ids.size());
  for (Index r = 0; r < rows.size(); ++r)
    write(rows.data()[r], ids.mutable_data() + at[r], values.mutable_data() + at[r]);
  return py::make_tuple(ids, offsets, values);
}

py::tuple lists(const Graph& graph, const std::string& name, const Array<Index>& rows) {
  static const std::map<std::string, Adjacency Graph::*> kByName{
      {"members", &Graph::members},
      {"visits", &Graph::visits},
      {"histories", &Graph::histories},
      {"item_users", &Graph::item_users},
      {"item_groups", &Graph::item_groups}};
  const Adjacency& all = graph.*kByName.at(name);
  require_ids(rows, INT64_MIN, all.count());
  return packed<float>(
      rows, [&](Index row) { return all.whole(row).size; },
      [&](Index row, Index* ids, float* counts) {
        const List list = all.whole(row);
        for (Index e = 0; e < list.size; ++e)
          ids[e] = list.ids[e], counts[e] = list.values[e].count;
      });
}

py::tuple events(const Graph& graph, bool of_groups, const Array<Index>& rows) {
  require(graph.timeline.has_value(), "there are no times");
  const auto& all = of_groups ? graph.timeline->of_group : graph.timeline->of_user;
  require_ids(rows, INT64_MIN, all.size());
  return packed<double>(
      rows, [&](Index row) { return row < 0 ? 0 : all[row].size(); },
      [&](Index row, Index* items, double* seconds) {
        if (row < 0) return;
        for (const Event event : all[row]) *items++ = event.item, *seconds++ = event.time;
      });
}

Array<float> popularity(const Graph& graph, const Optional<Index>& items) {
  if (items) require_ids(*items, 0, graph.item_count());
  const Index size = items ? items->size() : graph.item_count();
  Array<float> table({size, Index(sizeof(Popularity) / sizeof(float))});
  const Index* chosen = items ? items->data() : nullptr;
  auto* rows = reinterpret_cast<Popularity*>(table.mutable_data());
  for (Index i = 0; i < size; ++i) rows[i] = graph.popularity[chosen ? chosen[i] : i];
  return table;
}

Array<Index> items_by_visits(const Graph& graph) {
  return Array<Index>(graph.items_by_visits.size(), graph.items_by_visits.data());
}

// NaN where an item has no place.
Array<float> kilometres_from(const Graph& graph, double latitude, double longitude,
                             const Array<Index>& items) {
  require(graph.timeline.has_value(), "places need times");
  require_ids(items, 0, graph.item_count());
  const Place here = Place::at(latitude, longitude);
  Array<float> distances(items.size());
  std::transform(items.data(), items.data() + items.size(), distances.mutable_data(),
                 [&](Index item) {
                   const Place place = graph.timeline->places[item];
                   return place.known() ? std::sqrt(here.squared_distance(place)) : NAN;
                 });
  return distances;
}

// From the Requests of ops/counts/signature.py.
class Requests {
 public:
  Requests(const Graph& graph, py::handle given) {
    auto ids = [&](const char* name) { return given.attr(name).cast<Array<Index>>(); };
    members_ = ids("members"), contexts_ = given.attr("contexts").cast<Optional<Index>>();
    const Array<Index> offsets = ids("offsets"), groups = ids("groups");
    const auto seconds = given.attr("seconds").cast<Optional<double>>();
    const auto near = given.attr("near").cast<Optional<double>>();
    const bool calendar = given.attr("calendar").cast<bool>();
    const Index size = groups.size(), context_count = require_contexts(contexts_, size);
    require(offsets.size() == size + 1 && (!seconds || seconds->size() == size),
            "every column must have a value for each request");
    read_newcomers(graph, ids("newcomer_items"), ids("newcomer_offsets"),
                   given.attr("newcomer_counts").cast<Array<float>>());
    require_offsets(offsets, members_.size());
    require_ids(members_, -newcomers_.count(), graph.user_count());
    require_ids(groups, -1, graph.group_count());
    const bool has_newest = graph.timeline && !graph.timeline->latest.empty();
    const double newest = has_newest ? graph.timeline->latest.back().time : 0;
    for (Index r = 0; r < size; ++r) {
      const bool timed = seconds && std::isfinite(seconds->data()[r]);
      const Index first = offsets.data()[r];
      each.push_back({members_.data() + first, offsets.data()[r + 1] - first, groups.data()[r],
                      &newcomers_, timed ? seconds->data()[r] : newest, timed && calendar,
                      near ? place_of(*near, r) : Place{},
                      contexts_ ? contexts_->data() + r * context_count : nullptr, context_count});
    }
  }
  Requests(const Requests&) = delete;  // `each` points into it

  std::vector<Request> each;

 private:
  void read_newcomers(const Graph& graph, const Array<Index>& items, const Array<Index>& offsets,
                      const Array<float>& counts) {
    require(counts.size() == items.size(), "every newcomer's item must have a count");
    require_offsets(offsets, items.size());
    require_ids(items, 0, graph.item_count());
    newcomers_.grow(offsets.size() - 1);
    for (Index n = 0; n < newcomers_.count(); ++n)
      for (Index e = offsets.at(n); e < offsets.at(n + 1); ++e)
        newcomers_.add(n, items.at(e), {counts.at(e), 0});
    newcomers_.settle();
  }

  Array<Index> members_;
  Optional<Index> contexts_;
  Adjacency newcomers_{kMaxHistory, Adjacency::kMostVisited};
};

// Workers are kept between calls, since setting one up costs a pass over the catalogue. The GIL
// guards them, so a fork never finds them half changed.
std::vector<std::unique_ptr<Worker>> idle_workers;

// (items, offsets, results), where `serve(worker, request)` leaves `width` results for each
// candidate, and `allocate(candidates, width)` makes the array for them.
template <class Serve>
py::tuple serve_all(const Requests& requests, Index width, int threads,
                    const py::function& allocate, Serve serve) {
  require(threads > 0, "there must be a thread");
  const Index size = requests.each.size();
  std::vector<std::unique_ptr<Worker>> workers;
  while (Index(workers.size()) < smaller(threads, size)) {
    if (idle_workers.empty()) idle_workers.push_back(std::make_unique<Worker>());
    workers.push_back(std::move(idle_workers.back()));
    workers.back()->clear();
    idle_workers.pop_back();
  }
  struct Found {
    const Worker* worker;
    Index first, size;
  };
  std::vector<Found> found(size);
  Call call{};
  call.threads = threads;
  {
    py::gil_scoped_release release;
    std::atomic<int> started{0};
    run_tasks(call, size, size << 14, [&] {
      return [&, worker = workers.empty() ? nullptr : workers[started++].get()](Index r) {
        const Index first = worker->size();
        serve(*worker, requests.each[r]);
        found[r] = {worker, first, worker->size() - first};
      };
    });
  }
  Array<Index> starts(size + 1);
  Index* at = starts.mutable_data();
  at[0] = 0;
  for (Index r = 0; r < size; ++r) at[r + 1] = at[r] + found[r].size;
  Array<Index> items(at[size]);
  auto results = allocate(at[size], width).cast<Array<float>>();
  require(results.size() == at[size] * width, "bad allocation");
  Index* item = items.mutable_data();
  float* out = results.mutable_data();
  {
    py::gil_scoped_release release;
    launch(call, size, 1, at[size] * width / 4, [&](Index r, Index) {
      const auto [worker, first, count] = found[r];
      std::copy_n(worker->items() + first, count, item + at[r]);
      std::copy_n(worker->results() + first * width, count * width, out + at[r] * width);
    });
  }
  // After an exception the workers may hold stale sums, and are dropped instead.
  for (auto& worker : workers) idle_workers.push_back(std::move(worker));
  return py::make_tuple(items, starts, results);
}

Search read_search(py::handle given) {
  auto size = [&](const char* name) {
    const Index value = given.attr(name).cast<Index>();
    require(value >= 0, "a search's sizes must not be negative");
    return smaller(value, INT32_MAX);
  };
  return {size("related"), size("related_per_item"), size("neighbours"),
          given.attr("regression_step").cast<float>(),
          given.attr("regression_by_rarity").cast<bool>()};
}

py::tuple count(const Graph& graph, py::handle requests, py::handle settings, bool situated,
                bool raw, int threads, const py::function& allocate) {
  const Search search = read_search(settings);
  const Index counts = situated ? Index(kAllCounts) : kPlainCounts;
  return serve_all(Requests(graph, requests), counts, threads, allocate,
                   [&](Worker& worker, const Request& request) {
                     worker.count(graph, request, search, counts);
                     raw ? worker.keep_raw(counts) : worker.keep_on_log_scale(counts);
                   });
}

// From the Network of ops/counts/signature.py.
LiftNetwork read_network(py::handle given) {
  auto layer = [&](const char* name) {
    const auto values = given.attr(name).cast<Array<float>>();
    return std::vector(values.data(), values.data() + values.size());
  };
  const LiftNetwork network{layer("w1"), layer("b1"),     layer("w2"),
                            layer("b2"), layer("slopes"), given.attr("offset").cast<float>()};
  const size_t hidden = network.hidden, counts = network.counts;
  require((counts == kPlainCounts || counts == kAllCounts) &&
              network.w1.size() == counts * hidden && network.b1.size() == hidden &&
              network.w2.size() == hidden * hidden && network.b2.size() == hidden,
          "the network's layers do not fit the counts or each other");
  return network;
}

py::tuple lift(const Graph& graph, py::handle requests, py::handle settings, py::handle weights,
               int threads, const py::function& allocate) {
  const Search search = read_search(settings);
  const LiftNetwork network = read_network(weights);
  return serve_all(Requests(graph, requests), 1, threads, allocate,
                   [&](Worker& worker, const Request& request) {
                     worker.count(graph, request, search, network.counts);
                     worker.keep_lifts(network);
                   });
}

}  // namespace daga

PYBIND11_MODULE(MODULE_NAME, module) {
  using namespace daga;
  py::enum_<Party>(module, "Party", py::module_local())
      .value("USER", kUser)
      .value("GROUP", kGroup)
      .value("GROUP_AND_HISTORIES", kGroupAndHistories)
      .value("HISTORY_ALONE", kHistoryAlone);
  py::class_<Graph>(module, "Graph", py::module_local())
      .def(py::init([](bool timed) {
             auto graph = std::make_unique<Graph>();
             if (timed) graph->timeline.emplace();
             return graph;
           }),
           py::kw_only(), "timed"_a)
      .def("grow", &Graph::grow, py::kw_only(), "users"_a, "items"_a, "groups"_a)
      .def("add_members", add_members, py::kw_only(), "groups"_a, "users"_a)
      .def("place_items", place_items, py::kw_only(), "items"_a, "degrees"_a)
      .def("add_visits", add_visits, py::kw_only(), "party"_a, "owners"_a, "items"_a, "count"_a,
           "recent"_a, "seconds"_a, "contexts"_a)
      .def("lists", lists, "name"_a, "rows"_a)
      .def("events", events, py::kw_only(), "of_groups"_a, "rows"_a)
      .def("popularity", popularity, py::kw_only(), "items"_a)
      .def("items_by_visits", items_by_visits)
      .def("kilometres_from", kilometres_from, py::kw_only(), "latitude"_a, "longitude"_a,
           "items"_a)
      .def("count", count, "requests"_a, py::kw_only(), "search"_a, "situated"_a, "raw"_a,
           "threads"_a, "allocate"_a)
      .def("lift", lift, "requests"_a, py::kw_only(), "search"_a, "network"_a, "threads"_a,
           "allocate"_a);
#define DAGA_NAME(name, gain) #name,
  module.attr("PLAIN_COUNTS") = std::vector<std::string>{DAGA_COUNTS(DAGA_NAME)};
  module.attr("SITUATION_COUNTS") = std::vector<std::string>{DAGA_SITUATION_COUNTS(DAGA_NAME)};
  module.attr("MAX_HISTORY") = kMaxHistory;
}
