#include "runtime/schedule.hpp"

#include <algorithm>
#include <map>
#include <set>

namespace tinforge {
namespace {

class Scheduler {
 public:
  Scheduler(const LayerGraph& graph, SymbolSet known) : graph_(graph), known_(std::move(known)) {}

  std::vector<Segment> run() {
    for (const BufferPort& input : graph_.inputs) collect_symbols(input.type.shape, known_);
    if (graph_.device_size) known_.insert(graph_.device_size->symbol);
    split();
    symbols_.resize(segments_.size());
    place_buffers();
    place_checks();
    for (std::size_t i = 0; i < segments_.size(); ++i) finish(segments_[i], symbols_[i]);
    return std::move(segments_);
  }

 private:
  void split() {
    segments_.emplace_back();
    for (int index = 0; index < std::ssize(graph_.layers); ++index) {
      const Layer& layer = graph_.layers[index];
      segment_of_layer_.push_back(static_cast<int>(segments_.size()) - 1);
      if (!layer.is_host_step()) {
        segments_.back().end_layer = index + 1;
        continue;
      }
      if (!layer.subgraphs.empty()) segments_.back().known = known_;
      for (const std::string& name : symbols_bound_by(layer)) {
        if (known_.insert(name).second) segment_of_symbol_[name] = segments_.size();
      }
      segments_.push_back({.first_layer = index + 1, .end_layer = index + 1});
    }
  }

  void place_buffers() {
    std::vector<int> first(graph_.buffers.size(), -1);
    std::vector<int> last(graph_.buffers.size(), -1);
    for (int index = 0; index < std::ssize(graph_.layers); ++index) {
      const Layer& layer = graph_.layers[index];
      for (const Operand& input : layer.inputs) last[input.buffer] = index;
      for (const Operand& output : layer.outputs) {
        if (first[output.buffer] < 0) first[output.buffer] = index;
        last[output.buffer] = index;
      }
    }
    is_local_.resize(graph_.buffers.size());
    for (int buffer = 0; buffer < std::ssize(graph_.buffers); ++buffer) {
      if (graph_.buffers[buffer].kind != Buffer::Kind::activation || first[buffer] < 0 ||
          graph_.layers[first[buffer]].is_host_step()) {
        continue;
      }
      const int home = segment_of_layer_[first[buffer]];
      collect_symbols(graph_.buffers[buffer].type.shape, symbols_[home]);
      is_local_[buffer] = last[buffer] < segments_[home].end_layer;
      if (is_local_[buffer]) {
        segments_[home].locals.push_back({buffer, first[buffer], last[buffer]});
      } else {
        segments_[home].kept.push_back(buffer);
      }
    }
    for (int port = 0; port < std::ssize(graph_.outputs); ++port) {
      const int writer = first[graph_.outputs[port].buffer];
      const std::size_t home = writer < 0 ? segments_.size() - 1 : segment_of_layer_[writer];
      segments_[home].outputs.push_back(port);
      collect_symbols(graph_.outputs[port].type.shape, symbols_[home]);
    }
  }

  void place_checks() {
    for (const Check& check : graph_.checks) {
      SymbolSet symbols;
      collect_symbols({check.left, check.right}, symbols);
      std::size_t home = 0;
      for (const std::string& name : symbols) {
        const auto found = segment_of_symbol_.find(name);
        if (found != segment_of_symbol_.end()) home = std::max(home, found->second);
      }
      // A symbol that nothing binds belongs to a host step whose results went unused.
      if (!std::ranges::all_of(symbols, [&](const auto& name) { return known_.contains(name); })) {
        continue;
      }
      segments_[home].checks.push_back(&check);
      symbols_[home].merge(symbols);
    }
  }

  void finish(Segment& segment, SymbolSet& symbols) const {
    std::set<int> externals;
    for (int index = segment.first_layer; index < segment.end_layer; ++index) {
      const Layer& layer = graph_.layers[index];
      collect_symbols(layer, symbols);
      for (const auto* operands : {&layer.inputs, &layer.outputs}) {
        for (const Operand& operand : *operands) {
          if (!operand.is_constant && !is_local_[operand.buffer]) externals.insert(operand.buffer);
        }
      }
    }
    segment.symbols.assign(symbols.begin(), symbols.end());
    segment.externals.assign(externals.begin(), externals.end());
  }

  const LayerGraph& graph_;
  SymbolSet known_;
  std::vector<Segment> segments_;
  std::vector<SymbolSet> symbols_;
  std::vector<int> segment_of_layer_;
  std::map<std::string, std::size_t> segment_of_symbol_;
  std::vector<bool> is_local_;
};

}  // namespace

std::vector<Segment> schedule(const LayerGraph& graph, SymbolSet outer) {
  return Scheduler(graph, std::move(outer)).run();
}

std::vector<std::string> symbols_bound_by(const Layer& layer) {
  if (const auto* read = layer.as<op::ReadSizes>()) return read->symbols;
  std::vector<std::string> names;
  for (const Operand& output : layer.outputs) {
    for (const Dim& dim : output.shape) {
      if (const auto name = dim.as_symbol()) names.push_back(*name);
    }
  }
  return names;
}

bool bind_to_bounds(const Layer& layer, Sizes& sizes) {
  const auto* read = layer.as<op::ReadSizes>();
  if (read == nullptr || read->most.empty()) return false;
  for (std::size_t i = 0; i < read->most.size(); ++i)
    sizes[read->symbols[i]] = read->most[i].evaluate(sizes);
  return true;
}

}  // namespace tinforge
