#include <algorithm>
#include <cctype>
#include <functional>

#include "frontend/formulas.hpp"
#include "frontend/loops.hpp"
#include "frontend/onnx/import/operators.hpp"

namespace tinforge::importer {
namespace {

using Activation = std::function<Expr(Expr)>;

// The values of activation_alpha or activation_beta, used up by the activations that need one.
class Parameters {
 public:
  explicit Parameters(std::vector<double> values) : values_(std::move(values)) {}
  double next(double fallback) { return used_ < values_.size() ? values_[used_++] : fallback; }

 private:
  std::vector<double> values_;
  std::size_t used_ = 0;
};

Activation activation(std::string name, Parameters& alphas, Parameters& betas) {
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
  if (name == "sigmoid") return sigmoid;
  if (name == "tanh") return tanh;
  if (name == "softplus") return softplus;
  if (name == "relu") return [](Expr x) { return maximum(x, 0); };
  if (name == "softsign") return [](Expr x) { return x / (abs(x) + 1); };
  if (name == "elu") return [a = alphas.next(1)](Expr x) { return elu(x, a); };
  if (name == "leakyrelu") return [a = alphas.next(0.01)](Expr x) { return leaky_relu(x, a); };
  if (name == "thresholdedrelu")
    return [a = alphas.next(1)](Expr x) { return select(x > a, x, 0); };
  if (name == "affine")
    return [a = alphas.next(1), b = betas.next(0)](Expr x) { return x * a + b; };
  if (name == "scaledtanh") {
    return [a = alphas.next(1), b = betas.next(1)](Expr x) { return tanh(x * b) * a; };
  }
  if (name == "hardsigmoid") {
    return [a = alphas.next(0.2), b = betas.next(0.5)](Expr x) { return hard_sigmoid(x, a, b); };
  }
  fail<UnsupportedError>("activation '{}' is not supported", name);
}

// One direction's weights. Each gate has `hidden` columns.
struct Cell {
  const Call& call;
  int direction;
  Dim hidden;
  Expr recurrence;
  Expr recurrence_bias;
  std::span<const Activation> activations;

  Expr gate(Expr all, int which, int count = 1) const {
    return all.slice(-1, hidden * which, hidden * count);
  }
  Expr activate(int which, Expr x) const {
    const double limit = call.real("clip", 0);
    return activations[which](call.has("clip") ? clamp(x, -limit, limit) : x);
  }
  Expr recur(Expr state, int first, int count) const {
    return matmul(state, gate(recurrence, first, count)) + gate(recurrence_bias, first, count);
  }
};

// From the input's part of the gates and the state, to the next state.
using Step = Exprs (*)(const Cell&, Expr, const Exprs&);

Exprs plain_step(const Cell& cell, Expr input, const Exprs& state) {
  return {cell.activate(0, input + cell.recur(state[0], 0, 1))};
}

Exprs gru_step(const Cell& cell, Expr input, const Exprs& state) {
  const bool resets_last = cell.call.flag("linear_before_reset");
  const Expr own = cell.recur(state[0], 0, resets_last ? 3 : 2);
  const Expr update = cell.activate(0, cell.gate(input, 0) + cell.gate(own, 0));
  const Expr reset = cell.activate(0, cell.gate(input, 1) + cell.gate(own, 1));
  const Expr memory = resets_last ? reset * cell.gate(own, 2) : cell.recur(reset * state[0], 2, 1);
  return {(1 - update) * cell.activate(1, cell.gate(input, 2) + memory) + update * state[0]};
}

Exprs lstm_step(const Cell& cell, Expr input, const Exprs& state) {
  const Expr all = input + cell.recur(state[0], 0, 4);
  const auto gate = [&](int which, Expr memory) {
    const Expr sum = cell.gate(all, which);
    if (!cell.call.has(7)) return cell.activate(0, sum);
    return cell.activate(0, sum + cell.gate(cell.call[7].at(0, cell.direction), which) * memory);
  };
  const Expr admit = gate(0, state[1]);
  const Expr keep = cell.call.flag("input_forget") ? 1 - admit : gate(2, state[1]);
  const Expr memory = keep * state[1] + admit * cell.activate(1, cell.gate(all, 3));
  return {gate(1, memory) * cell.activations[2](memory), memory};
}

struct Kind {
  op::Recurrence::Cell cell;
  Step step;
  int gates;
  int states;
  std::vector<std::string> activations;
};

std::vector<Activation> activations_of(const Call& n, const Kind& kind, int directions) {
  const std::vector<std::string> names =
      n.has("activations") ? n.texts("activations") : kind.activations;
  if (names.empty() || names.size() % kind.activations.size() != 0) {
    fail<ModelError>("it needs {} activations for each direction", kind.activations.size());
  }
  Parameters alphas(n.reals("activation_alpha"));
  Parameters betas(n.reals("activation_beta"));
  std::vector<Activation> activations;
  for (std::size_t i = 0; i < directions * kind.activations.size(); ++i) {
    activations.push_back(activation(names[i % names.size()], alphas, betas));
  }
  return activations;
}

Exprs step_by_step(const Cell& cell, Step step, Expr inputs, const Exprs& initial, Expr lengths,
                   bool backwards) {
  const Call& n = cell.call;
  const Dim& steps = inputs.dim(0);
  const auto body = [&](Expr index, const Exprs& state) {
    const Expr now = backwards ? (steps - 1) - index : index;
    Exprs next = step(cell, inputs.take(0, now), state);
    if (!lengths) return Trip{next, {next[0]}};
    const Expr is_active = now < lengths.unsqueeze(1);
    const Expr output = select(is_active, next[0], 0);
    for (std::size_t i = 0; i < next.size(); ++i) next[i] = select(is_active, next[i], state[i]);
    return Trip{next, {output}};
  };
  Exprs results = repeat(n.region(), steps, initial, body);
  if (backwards) results.back() = results.back().reversed(0);
  return results;
}

// Whether op::Recurrence describes the cell.
bool is_standard(const Cell& cell, const Kind& kind) {
  const Call& n = cell.call;
  const std::vector<std::string> names =
      n.has("activations") ? n.texts("activations") : kind.activations;
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (names[i] != kind.activations[i % kind.activations.size()]) return false;
  }
  const bool is_usual = kind.cell == op::Recurrence::Cell::lstm
                            ? !n.has(7) && !n.flag("input_forget")
                        : kind.cell == op::Recurrence::Cell::gru ? n.flag("linear_before_reset")
                                                                 : true;
  return is_usual && !n.has("clip") && cell.recurrence.dtype() == DataType::float32 &&
         cell.hidden != 0 && cell.recurrence.value().node().is_foldable &&
         cell.recurrence_bias.value().node().is_foldable;
}

// The last states, then the outputs, for `inputs` [step, batch, gates].
Exprs run_direction(const Cell& cell, const Kind& kind, Expr inputs, const Exprs& initial,
                    bool backwards) {
  const Call& n = cell.call;
  const Dim& steps = inputs.dim(0);
  const Expr lengths = n.has(4) ? checked_lengths(n[4].of_shape({inputs.dim(1)}), steps) : Expr();
  const auto formula = [&] {
    return step_by_step(cell, kind.step, inputs, initial, lengths, backwards);
  };
  // Calibration must find the same matmuls in the graph on every device.
  if (is_unrolled(steps) || !is_standard(cell, kind)) return formula();
  Exprs operands{inputs, cell.recurrence, cell.recurrence_bias};
  operands.insert(operands.end(), initial.begin(), initial.end());
  if (lengths) operands.push_back(lengths);
  return composite(n.region(), op::Recurrence{kind.cell, backwards, n.has(4)}, operands, formula);
}

Items recurrent(Call& n, const Kind& kind) {
  const std::string_view way = n.choice("direction", {"forward", "reverse", "bidirectional"});
  const int directions = way == "bidirectional" ? 2 : 1;
  const auto laid_out = [&](Expr x) { return n.flag("layout") ? x.move_axis(0, 1) : x; };
  const Expr x = laid_out(n[0].of_rank(3));
  const Dim hidden = n.has("hidden_size") ? n.positive("hidden_size") : n[2].dim(2);
  const Dim width = hidden * kind.gates;
  const auto optional = [&](Expr given, const Shape& shape) {
    return given ? given.of_shape(shape) : n.region().zeros(x.dtype(), shape);
  };
  const Expr biases = optional(n.optional(3), {directions, width * 2});
  const std::vector<Activation> activations = activations_of(n, kind, directions);
  std::vector<Exprs> parts(kind.states + 1);
  for (int d = 0; d < directions; ++d) {
    const auto weights = [&](int input, const Dim& depth) {
      return n[input].of_shape({directions, width, depth}).at(0, d).transpose({1, 0});
    };
    const Cell cell{n,
                    d,
                    hidden,
                    weights(2, hidden),
                    biases.at(0, d).slice(0, width, width),
                    std::span(activations).subspan(d * kind.activations.size())};
    Exprs initial;
    for (int input = 5; input < 5 + kind.states; ++input) {
      initial.push_back(
          optional(n.has(input) ? laid_out(n[input]) : Expr(), {directions, x.dim(1), hidden})
              .at(0, d));
    }
    const Expr inputs = matmul(x, weights(1, n[1].dim(2))) + biases.at(0, d).slice(0, 0, width);
    const Exprs results = run_direction(cell, kind, inputs, initial, d == 1 || way == "reverse");
    for (std::size_t i = 0; i < parts.size(); ++i) parts[i].push_back(results[i]);
  }
  const Expr outputs = stack(parts.back(), 1);
  Items results{n.flag("layout") ? outputs.move_axis(2, 0) : outputs};
  for (int i = 0; i < kind.states; ++i) results.emplace_back(laid_out(stack(parts[i], 0)));
  return results;
}

Items rnn(Call& n) { return recurrent(n, {op::Recurrence::Cell::rnn, plain_step, 1, 1, {"Tanh"}}); }

Items gru(Call& n) {
  return recurrent(n, {op::Recurrence::Cell::gru, gru_step, 3, 1, {"Sigmoid", "Tanh"}});
}

Items lstm(Call& n) {
  return recurrent(n, {op::Recurrence::Cell::lstm, lstm_step, 4, 2, {"Sigmoid", "Tanh", "Tanh"}});
}

}  // namespace

Operators recurrent_operators() {
  return {
      {"GRU", 6, in_float32<gru>,
       "activation_alpha activation_beta activations clip direction hidden_size layout "
       "linear_before_reset output_sequence"},
      {"LSTM", 8, in_float32<lstm>,
       "activation_alpha activation_beta activations clip direction hidden_size input_forget "
       "layout output_sequence"},
      {"RNN", 6, in_float32<rnn>,
       "activation_alpha activation_beta activations clip direction hidden_size layout "
       "output_sequence"},
  };
}

}  // namespace tinforge::importer
