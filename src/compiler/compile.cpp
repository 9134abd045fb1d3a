#include "compiler/compile.hpp"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <utility>

#include "base/error.hpp"
#include "base/mapped_file.hpp"
#include "compiler/tuner.hpp"
#include "passes/pipeline.hpp"

namespace tinforge {
namespace {

// For sizes that depend on data.
constexpr std::int64_t kGuessedSize = 16;

class Compiler {
 public:
  Compiler(std::shared_ptr<Backend> backend, const CompileOptions& options, Sizes typical)
      : backend_(std::move(backend)), options_(options), typical_(std::move(typical)) {}

  std::shared_ptr<const Plan> run(LayerGraph graph, Memo& memo) {
    const std::shared_ptr<Plan> root = add_plan(std::move(graph));
    MemoLayer used(&memo);
    choose_tactics(problems_, *backend_, options_, constant_bytes_, used);
    root->choices = used.entries();
    root->timed_layers = static_cast<int>(std::ranges::count_if(problems_, &Problem::was_timed));
    for (Draft& draft : drafts_) finish(draft);
    return root;
  }

 private:
  struct Draft {
    std::shared_ptr<Plan> plan;
    /// -1 for a host step.
    std::vector<int> problem_of_layer;
  };

  // Subplans come before their parents in `drafts_`.
  std::shared_ptr<Plan> add_plan(LayerGraph graph) {
    Draft draft{std::make_shared<Plan>(Plan{backend_, std::move(graph), {}, typical_})};
    Plan& plan = *draft.plan;
    for (const Buffer& buffer : plan.graph.buffers) constant_bytes_ += buffer.value.bytes();
    const SymbolSet refused = refused_symbols(plan.graph);
    for (Layer& layer : plan.graph.layers) {
      Step& step = plan.steps.emplace_back();
      for (const auto& subgraph : std::exchange(layer.subgraphs, {})) {
        step.subplans.push_back(add_plan(*subgraph));
      }
      draft.problem_of_layer.push_back(
          layer.is_host_step() ? -1 : add_problem(plan.graph, layer, refused));
    }
    return drafts_.emplace_back(std::move(draft)).plan;
  }

  Sizes typical_of(const SymbolSet& symbols) const {
    Sizes sizes;
    for (const std::string& name : symbols) {
      sizes[name] = typical_.contains(name) ? typical_.at(name) : kGuessedSize;
    }
    return sizes;
  }

  SymbolSet refused_symbols(const LayerGraph& graph) const {
    SymbolSet refused;
    for (const Check& check : graph.checks) {
      SymbolSet symbols;
      collect_symbols({check.left, check.right}, symbols);
      if (!check.holds(typical_of(symbols))) refused.merge(symbols);
    }
    return refused;
  }

  int add_problem(const LayerGraph& graph, const Layer& layer, const SymbolSet& refused) {
    const auto [entry, is_new] =
        problem_by_text_.try_emplace(to_string(layer), static_cast<int>(problems_.size()));
    if (is_new) {
      SymbolSet symbols;
      collect_symbols(layer, symbols);
      for (const auto* operands : {&layer.inputs, &layer.outputs}) {
        for (const Operand& operand : *operands) {
          collect_symbols(graph.buffers[operand.buffer].type.shape, symbols);
        }
      }
      const bool is_valid =
          std::ranges::none_of(symbols, [&](const auto& name) { return refused.contains(name); });
      problems_.push_back({&graph, &layer, typical_of(symbols), is_valid});
    }
    return entry->second;
  }

  // Each constant is let go after its last use, so that two forms of all weights never coexist.
  void finish(const Draft& draft) {
    Plan& plan = *draft.plan;
    std::vector<int> uses_left = count_readers(plan.graph);
    uploaded_.clear();
    for (int index = 0; index < std::ssize(plan.steps); ++index) {
      if (options_.progress) options_.progress("loading weights", index, std::ssize(plan.steps));
      Step& step = plan.steps[index];
      if (const int problem = draft.problem_of_layer[index]; problem >= 0) {
        step.config = problems_[problem].config;
        step.tactic = problems_[problem].tactic;
      }
      for (const auto& subplan : step.subplans) plan.weight_bytes += subplan->weight_bytes;
      const std::vector<Operand>& inputs = plan.graph.layers[index].inputs;
      step.weights.resize(inputs.size());
      for (int i = 0; i < std::ssize(inputs); ++i) {
        if (!inputs[i].is_constant) continue;
        const int buffer = inputs[i].buffer;
        step.weights[i] = weight_for(plan, step.tactic.get(), i, buffer);
        if (--uses_left[buffer] == 0) plan.graph.buffers[buffer].value = {};
      }
    }
  }

  Step::Weight weight_for(Plan& plan, const Tactic* tactic, int input, int buffer) {
    const Tensor& value = plan.graph.buffers[buffer].value;
    Step::Weight& own = uploaded_[{buffer, tactic, input}];
    if (own.memory) return own;
    const auto derived = tactic == nullptr ? std::nullopt : tactic->derive_weight(input, value);
    Step::Weight& weight = derived ? own : uploaded_[{buffer, nullptr, -1}];
    if (weight.memory) return weight;
    weight = {backend_->upload(derived.value_or(value)), derived.has_value()};
    plan.weight_bytes += derived.value_or(value).bytes();
    if (weight.memory.get() != value.data()) release_mapped_pages(value.data(), value.bytes());
    return weight;
  }

  std::shared_ptr<Backend> backend_;
  const CompileOptions& options_;
  Sizes typical_;
  std::vector<Draft> drafts_;
  std::vector<Problem> problems_;
  std::unordered_map<std::string, int> problem_by_text_;
  std::map<std::tuple<int, const Tactic*, int>, Step::Weight> uploaded_;
  std::size_t constant_bytes_ = 0;
};

}  // namespace

std::shared_ptr<const Plan> compile(Graph graph, const std::shared_ptr<Backend>& backend,
                                    const CompileOptions& options, Memo& memo) {
  if (options.progress) options.progress("simplifying", 0, 1);
  Sizes typical = guess_input_sizes(graph, options.typical);
  const PassOptions pass_options{backend->capabilities(), options.precision};
  LayerGraph layers = to_layers(std::exchange(graph, {}), pass_options);
  return Compiler(backend, options, std::move(typical)).run(std::move(layers), memo);
}

}  // namespace tinforge
