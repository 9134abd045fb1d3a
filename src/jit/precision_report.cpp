#include "jit/precision_report.hpp"

#include "jit/made_up.hpp"
#include "passes/precision/quantize_steps.hpp"

namespace tinforge {

void each_layer(const Plan& plan, const std::function<void(const Layer&, const Sizes&)>& visit) {
  for (std::size_t i = 0; i < plan.steps.size(); ++i) {
    const Layer& layer = plan.graph.layers[i];
    for (const auto& subplan : plan.steps[i].subplans) each_layer(*subplan, visit);
    if (layer.is_host_step()) continue;
    SymbolSet symbols;
    collect_symbols(layer, symbols);
    Sizes sizes;
    for (const std::string& name : symbols) {
      sizes[name] = plan.typical.contains(name) ? plan.typical.at(name) : 1;
    }
    visit(layer, sizes);
  }
}

PrecisionReport report_precision(const BuildSettings& settings, const Findings& findings,
                                 const Plan* plan) {
  PrecisionReport report{settings.quantization, findings.errors};
  for (const auto& [node, widening] : findings.widenings) report.widened.push_back(node);
  if (findings.bound) report.max_error = findings.bound->max_error;
  report.only_for_timing = is_only_for_timing(settings, findings);
  if (plan == nullptr) return report;
  double total = 0;
  each_layer(*plan, [&](const Layer& layer, const Sizes& sizes) {
    const double work = multiply_adds(layer, sizes);
    total += work;
    if (is_8_bit_matmul(layer)) report.share_in_8_bits += work;
    if (layer.anchor && is_half(layer.anchor_type.dtype)) report.share_in_16_bits += work;
  });
  if (total > 0) {
    report.share_in_8_bits /= total;
    report.share_in_16_bits /= total;
  }
  report.unabsorbed_pairs = count_unabsorbed_pairs(plan->graph);
  return report;
}

}  // namespace tinforge
