#pragma once

#include "backends/cpu/gemm/panels.hpp"
#include "backends/cpu/gemm/weight_only_panels.hpp"
#include "backends/cpu/program/epilogue.hpp"
#include "backends/cpu/tactics.hpp"

namespace tinforge::cpu {

/// A batch of GEMMs [rows,K] * [K,columns], whose right operand is the layer's input 1.
struct GemmProblem {
  Ints batch_shape;
  std::int64_t rows;
  RightOperand right;  ///< Its batch axes broadcast to `batch_shape`.
  bool is_right_packed;
  /// Whether left rows are copied into a buffer, and not read where they lie.
  bool copies_left;
  /// Whether the GEMMs lie side by side in the result, as groups do, and not one under another.
  bool is_side_by_side;
};

/// Whether the layer's right operand is packed at load.
inline bool packs_right(const Layer& layer, const TacticConfig& config) {
  return is_fixed_weight(layer.inputs[1]) && !WeightOnlyPanels::suits(layer) &&
         config.get("packs", 1) != 0;
}

/// A Conv's filters as one right operand for each group.
RightOperand filters_by_group(const Layer& layer, const Sizes& sizes);

/// Runs GEMMs in blocks that fit a core's cache, each with its epilogue. Subclasses say where
/// the left operand's rows come from.
class BlockedGemm : public Launcher {
 public:
  std::size_t scratch_bytes() const override { return team_.scratch_bytes(workspace_.bytes()); }
  void launch(const LaunchArgs& args) override;

 protected:
  struct LeftPart {
    std::int64_t batch;
    std::int64_t row;
    std::int64_t rows;
    std::int64_t first_k;
    std::int64_t k_size;
  };

  BlockedGemm(const Layer& layer, const Sizes& sizes, GemmProblem problem,
              const TacticConfig& config, Team team);
  const GemmProblem& problem() const { return problem_; }
  /// The part of `input`: in place, or copied to `buffer`, whose rows have a vector to spare.
  virtual Rows left_rows(const float* input, const LeftPart& part, Destination buffer) const = 0;

 private:
  struct Blocking {
    std::int64_t rows;
    std::int64_t panels;  ///< At most; blocks of columns share the panels evenly.
    std::int64_t k_size;
    std::int64_t row_blocks;
    std::int64_t column_blocks;
  };

  Blocking choose_blocking(const TacticConfig& config) const;
  void run_task(std::int64_t task, const LaunchArgs& args, std::byte* workspace) const;
  Rows dequantized_right(const LaunchArgs& args, std::int64_t column, const LeftPart& part,
                         std::byte* workspace) const;
  void set_right(PanelGemm& gemm, const float* right, std::int64_t column, const LeftPart& part,
                 std::byte* workspace) const;

  const GemmKernels& kernels_;
  const CompactKernels& compact_ = compact_kernels();
  const DigitKernels& digits_ = digit_kernels();
  GemmProblem problem_;
  Panels panels_;
  /// Set for weights of fewer than 32 bits. Each panel is decoded into the workspace, or for few
  /// rows straight into their accumulators.
  std::optional<WeightOnlyPanels> weight_only_;
  bool decodes_directly_;
  bool uses_digits_;
  Ints right_batch_strides_;
  bool has_bias_;
  Team team_;
  Blocking blocking_;
  Epilogue epilogue_;
  WorkspaceLayout workspace_;
  std::int64_t left_offset_ = 0;
  std::int64_t left_stride_ = 0;
  std::int64_t right_offset_ = 0;
  std::int64_t digits_offset_ = 0;
};

/// The tactic of a BlockedGemm, which also has a static `right_operand(layer, sizes)`.
template <class Gemm>
class GemmTactic final : public Tactic {
 public:
  GemmTactic(Layer layer, TacticConfig config, Team team)
      : layer_(std::move(layer)), config_(std::move(config)), team_(team) {}

  std::optional<Tensor> derive_weight(int input, const Tensor& buffer) const override {
    if (WeightOnlyPanels::suits(layer_))
      return WeightOnlyPanels(layer_).pack(layer_, input, buffer);
    if (input != 1 || !packs_right(layer_, config_)) return std::nullopt;
    return pack_panels(Gemm::right_operand(layer_, {}),
                       buffer.values<float>().data() + layer_.inputs[1].offset.value(), team_);
  }

  std::string packing() const override {
    return WeightOnlyPanels::suits(layer_) || packs_right(layer_, config_) ? "panels" : "";
  }

  std::unique_ptr<Launcher> prepare(const Sizes& sizes) const override {
    return std::make_unique<Gemm>(layer_, sizes, config_, team_);
  }

 private:
  Layer layer_;
  TacticConfig config_;
  Team team_;
};

}  // namespace tinforge::cpu
