#include <algorithm>

#include "frontend/loops.hpp"
#include "frontend/onnx/edit/model.hpp"
#include "frontend/onnx/import/operators.hpp"
#include "ir/folding.hpp"

namespace tinforge::importer {
namespace {

using enum DataType;

constexpr std::int64_t kMostTripsUnrolled = 1024;

std::optional<std::int64_t> known_integer(Expr x) {
  const auto sizes = known_sizes(x);
  return sizes && is_static(*sizes) ? std::optional(sizes->at(0).value()) : std::nullopt;
}

class LoopImporter {
 public:
  explicit LoopImporter(Call& call)
      : n_(call),
        most_trips_(n_.has(0) ? n_[0].scalar().cast(int64) : n_.region().size(kEndless)),
        starts_(n_.has(1) ? n_[1].scalar().cast(boolean) : n_.region().number(boolean, 1)),
        initial_(n_.items().begin() + std::min(n_.input_count(), 2), n_.items().end()) {}

  Items import() {
    try {
      return rolled();
    } catch (const UnsupportedError&) {
      if (auto results = unrolled()) return *results;
      throw;
    } catch (const Blocked& blocked) {
      if (auto results = blocked.refusals.empty() ? std::nullopt : unrolled()) return *results;
      throw;
    }
  }

 private:
  struct Outputs {
    Expr proceeds;
    Items state;
    Exprs rows;
  };

  // Some exporters declare the body's trip number and condition as vectors of one element.
  Expr as_declared(Expr scalar, std::size_t input) const {
    const std::vector<edit::Declaration>& inputs = n_.inputs_of("body");
    const bool is_vector = input < inputs.size() && inputs[input].type.shape == edit::Dimensions{1};
    return is_vector ? scalar.flat() : scalar;
  }

  Outputs run_body(Expr index, const Items& state) const {
    Region& region = index.region();
    const Expr yes = region.number(boolean, 1);
    Items inputs{as_declared(index, 0), as_declared(yes, 1)};
    inputs.insert(inputs.end(), state.begin(), state.end());
    const Items outputs = n_.run("body", region, inputs, {index});
    if (outputs.size() <= state.size() || !outputs[0].tensor) {
      fail<ModelError>("its body must give a condition and {} carried values", state.size());
    }
    const Items rows(outputs.begin() + 1 + std::ssize(state), outputs.end());
    // With a count and no first condition, ONNX ignores the body's condition.
    const bool only_counts = n_.has(0) && !n_.has(1);
    return {only_counts ? yes : outputs[0].tensor.scalar().cast(boolean),
            {outputs.begin() + 1, outputs.end() - std::ssize(rows)},
            tensors_of(rows, rows.size())};
  }

  // A loop carries a sequence as a stack.
  static Expr carrier(const Item& item) {
    const Expr tensor = item.sequence ? item.sequence->uniform() : item.tensor;
    if (!tensor) {
      fail<UnsupportedError>(
          "it carries an empty value, or a sequence of tensors of unlike shapes");
    }
    return tensor;
  }

  Items carried_by(const Exprs& tensors) const {
    Items items(tensors.begin(), tensors.end());
    for (std::size_t i = 0; i < initial_.size(); ++i) {
      if (initial_[i].sequence) items[i] = Item(Sequence{.stacked = tensors[i]});
    }
    return items;
  }

  // An empty list does not show the type of its tensors, but one trial trip does.
  Exprs initial_carriers() const {
    const auto is_empty = [](const Item& item) {
      return item.sequence && item.sequence->length() == 0;
    };
    Region trial(&n_.region());
    Items after;
    if (std::ranges::any_of(initial_, is_empty)) {
      after = run_body(trial.wrap(trial.input("trip", {int64, {}})), initial_).state;
    }
    Exprs carriers;
    for (std::size_t i = 0; i < initial_.size(); ++i) {
      carriers.push_back(carrier(is_empty(initial_[i]) ? after[i] : initial_[i]));
      if (!is_empty(initial_[i])) continue;
      Shape shape = carriers[i].of_rank_at_least(1).shape();
      shape[0] = 0;
      if (std::ranges::any_of(shape, [&](const Dim& size) { return trial.defines(size); })) {
        fail<UnsupportedError>("it carries a sequence of tensors whose shapes depend on data");
      }
      carriers[i] = n_.region().zeros(carriers[i].dtype(), shape);
    }
    return carriers;
  }

  Items rolled() const {
    return carried_by(
        loop(most_trips_, starts_, initial_carriers(), [&](Expr index, const Exprs& state) {
          const Outputs outputs = run_body(index, carried_by(state));
          Trip trip{.rows = outputs.rows, .proceeds = outputs.proceeds};
          for (const Item& item : outputs.state) trip.state.push_back(carrier(item));
          return trip;
        }));
  }

  // For what a loop cannot carry. It needs to know every trip's condition when compiling.
  std::optional<Items> unrolled() const {
    Region& region = n_.region();
    region.demand_if_possible({most_trips_, starts_}, {}, "the number of trips");
    const std::optional<std::int64_t> most = known_integer(most_trips_);
    std::optional<std::int64_t> proceeds = known_integer(starts_);
    Items state = initial_;
    std::vector<Exprs> rows;
    for (std::int64_t index = 0; most && index < *most && proceeds != 0; ++index) {
      if (!proceeds || index == kMostTripsUnrolled) return std::nullopt;
      const Outputs outputs = run_body(region.size(index), state);
      region.demand_if_possible({outputs.proceeds}, {}, "the number of trips");
      proceeds = known_integer(outputs.proceeds);
      state = outputs.state;
      rows.resize(outputs.rows.size());
      for (std::size_t i = 0; i < rows.size(); ++i) rows[i].push_back(outputs.rows[i]);
    }
    if (!most) return std::nullopt;
    for (const Exprs& parts : rows) state.emplace_back(stack(parts, 0));
    return state;
  }

  Call& n_;
  Expr most_trips_;
  Expr starts_;
  Items initial_;
};

Items general_loop(Call& n) { return LoopImporter(n).import(); }

std::int64_t entry(const Call& n, std::string_view list, std::size_t position) {
  const Ints values = n.integers(list);
  return position < values.size() ? values[position] : 0;
}

// `inputs` are the first states, then the tensors to walk along. `sample` is the position in the
// batch, if there is one.
Exprs scan_over(const Call& n, Region& region, const Exprs& inputs, std::string_view directions,
                Expr sample = {}) {
  const std::int64_t states = std::ssize(inputs) - n.positive("num_scan_inputs");
  if (states < 0) fail<ModelError>("it has fewer inputs than num_scan_inputs");
  Exprs walked(inputs.begin() + states, inputs.end());
  for (std::size_t i = 0; i < walked.size(); ++i) {
    Expr& x = walked[i];
    x = x.move_axis(normal_axis(entry(n, "scan_input_axes", i), x.rank()), 0);
    if (entry(n, directions, i) != 0) x = x.reversed(0);
    region.require(x.dim(0), Relation::equal, walked[0].dim(0),
                   "scanned inputs must be equally long");
  }
  const auto body = [&](Expr index, const Exprs& state) {
    Items arguments(state.begin(), state.end());
    for (const Expr& x : walked) arguments.emplace_back(x.take(0, index));
    const Exprs trips = sample ? Exprs{sample, index} : Exprs{index};
    const Exprs outputs = tensors_of(n.run("body", index.region(), arguments, trips),
                                     std::max<std::size_t>(n.output_count(), states));
    return Trip{{outputs.begin(), outputs.begin() + states},
                {outputs.begin() + states, outputs.end()}};
  };
  Exprs results = repeat(region, walked[0].dim(0), {inputs.begin(), inputs.begin() + states}, body);
  for (std::size_t i = 0; states + i < results.size(); ++i) {
    Expr& y = results[states + i];
    if (entry(n, "scan_output_directions", i) != 0) y = y.reversed(0);
    y = y.move_axis(0, normal_axis(entry(n, "scan_output_axes", i), y.rank()));
  }
  return results;
}

// In opset 8, everything has a batch axis in front.
Exprs batched_scan(const Call& n) {
  if (n.has(0)) fail<UnsupportedError>("sequence_lens is not supported");
  const Dim& batch = n[1].dim(0);
  return repeat(n.region(), batch, {}, [&](Expr index, const Exprs& /*state*/) {
    Exprs inputs = n.tensors(1);
    for (Expr& x : inputs) x = x.slice(0, 0, batch).take(0, index);
    return Trip{.rows = scan_over(n, index.region(), inputs, "directions", index)};
  });
}

Items scan(Call& n) {
  const Exprs results = n.opset() < 9
                            ? batched_scan(n)
                            : scan_over(n, n.region(), n.tensors(), "scan_input_directions");
  return {results.begin(), results.end()};
}

}  // namespace

Operators loop_operators() {
  return {
      {"Loop", kVariadic, general_loop, "body",
       "Specialises on the number of trips, up to 1,024, if a carried value changes its rank or is "
       "a sequence of unlike shapes."},
      {"Scan", kVariadic, scan,
       "body directions num_scan_inputs scan_input_axes scan_input_directions scan_output_axes "
       "scan_output_directions",
       "No `sequence_lens` (opset 8)."},
  };
}

}  // namespace tinforge::importer
