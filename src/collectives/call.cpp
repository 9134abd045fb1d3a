#include "collectives/call.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/hash.hpp"
#include "base/log.hpp"
#include "collectives/nccl.hpp"
#include "ir/printer.hpp"

namespace tinforge {
namespace {

// What an Intent's values hold: two hashes and a fault's code.
constexpr std::size_t kOperandType = 0;
constexpr std::size_t kSplitInput = 1;
constexpr std::size_t kFault = 2;

struct Binding {
  Collective collective;
  Layer layer;

  Exchange exchange_at(const Sizes& sizes) const {
    const DataType type = layer.inputs[0].dtype;
    const std::int64_t count = std::min(element_count(evaluate(layer.inputs[0].shape, sizes)),
                                        element_count(evaluate(layer.outputs[0].shape, sizes)));
    const bool reduces = collective.reduces();
    return {collective.kind, collective.reduction, reduces ? type : DataType::uint8,
            reduces ? count : count * width_of(type), collective.root};
  }
};

// Only sends. The ranks have met before.
class MpiLauncher final : public Launcher {
 public:
  MpiLauncher(const Binding& binding, const Sizes& sizes)
      : grouping_(binding.collective.grouping()), exchange_(binding.exchange_at(sizes)) {}

  void launch(const LaunchArgs& args) override {
    Job::join().run(grouping_, exchange_, args.inputs[0], args.output);
  }

 private:
  Grouping grouping_;
  Exchange exchange_;
};

class MpiTactic final : public Tactic {
 public:
  explicit MpiTactic(const Binding& binding) : binding_(binding) {}
  std::unique_ptr<Launcher> prepare(const Sizes& sizes) const override {
    return std::make_unique<MpiLauncher>(binding_, sizes);
  }

 private:
  const Binding& binding_;
};

class CollectiveLauncher final : public Launcher {
 public:
  CollectiveLauncher(const Binding& binding, const Tactic& over_mpi, Backend& backend, Sizes sizes)
      : collective_(binding.collective),
        over_mpi_(over_mpi),
        backend_(backend),
        sizes_(std::move(sizes)),
        exchange_(binding.exchange_at(sizes_)) {
    const Layer& layer = binding.layer;
    const char* device = backend.info().uses_host_memory ? "a CPU" : "a GPU";
    const std::string operand = fmt::format("{}{}", layer.inputs[0].dtype,
                                            to_string(evaluate(layer.inputs[0].shape, sizes_)));
    intent_ = Intent(layer.as<op::External>()->identity + device,
                     fmt::format("the {} of {} on {} in {}", name_of(exchange_.kind), operand,
                                 device, describe_sources(layer.sources)));
    intent_.values[kOperandType] = hash64(operand);
    if (!collective_.split_input.empty() && backend.info().uses_host_memory) {
      compared_bytes_ = byte_count({layer.inputs[0].dtype, layer.inputs[0].shape}, sizes_);
    }
  }

  void launch(const LaunchArgs& args) override {
    if (!grouping_) grouping_ = collective_.grouping();
    Job& job = Job::join();
    if (!args.queue.is_capturing()) args.queue.synchronize();
    intent_.values[kFault] = *args.fault;
    intent_.values[kSplitInput] = hash64(args.inputs[0], compared_bytes_);
    const std::span<const Intent> intents = job.meet(intent_);
    require_like_operands(intents);
    for (const int other : grouping_->group_of(job.rank())) heed(intents[other], args);
    const NcclGroup* nccl =
        backend_.info().uses_host_memory ? nullptr : NcclGroup::open(job, *grouping_, backend_);
    if (nccl != nullptr) {
      return dynamic_cast<const ExternalHost&>(backend_).in_context(
          [&] { nccl->run(exchange_, args.inputs[0], args.output, args.queue.stream()); });
    }
    if (!mpi_launcher_) mpi_launcher_ = over_mpi_.prepare(sizes_);
    mpi_launcher_->launch(args);
  }

 private:
  void heed(const Intent& other, const LaunchArgs& args) {
    // What a rank has computed after a fault is about to reach this one, whose run must fail too.
    if (*args.fault == 0 && other.values[kFault] != 0) {
      *args.fault = std::min(static_cast<std::int32_t>(other.values[kFault]), args.fault_code);
    }
    if (other.values[kSplitInput] == intent_.values[kSplitInput] || has_warned_) return;
    has_warned_ = true;
    log(LogLevel::warning,
        "the ranks have unlike values of input '{}', so the model sees a mix of them; a sharded "
        "model takes the same whole inputs on every rank",
        collective_.split_input);
  }

  // Every rank checks every group, so that all of them give up this run, or none.
  void require_like_operands(std::span<const Intent> intents) const {
    const std::vector<int>& ranks = grouping_->ranks;
    for (std::size_t i = 0; i < ranks.size(); ++i) {
      const int first = ranks[i - i % grouping_->size];
      if (intents[ranks[i]].values[kOperandType] == intents[first].values[kOperandType]) continue;
      fail<InputError>("the ranks have unlike shapes: rank {} is at {}, and rank {} at {}", first,
                       intents[first].text.data(), ranks[i], intents[ranks[i]].text.data());
    }
  }

  const Collective& collective_;
  const Tactic& over_mpi_;
  Backend& backend_;
  Sizes sizes_;
  Exchange exchange_;
  Intent intent_;
  std::size_t compared_bytes_ = 0;
  bool has_warned_ = false;
  // These wait for the first launch, as a build without the right ranks prepares launchers too.
  std::optional<Grouping> grouping_;
  std::unique_ptr<Launcher> mpi_launcher_;
};

class CollectiveTactic final : public Tactic {
 public:
  CollectiveTactic(Binding binding, Backend& backend)
      : binding_(std::move(binding)),
        backend_(backend),
        over_mpi_(std::make_unique<MpiTactic>(binding_)) {
    if (backend.info().uses_host_memory) return;
    over_mpi_ = make_staged_tactic(binding_.layer, std::move(over_mpi_));
  }

  std::unique_ptr<Launcher> prepare(const Sizes& sizes) const override {
    return std::make_unique<CollectiveLauncher>(binding_, *over_mpi_, backend_, sizes);
  }
  // The ranks meet on the host at each launch, which a CUDA graph would leave out.
  bool runs_on_host() const override { return true; }

 private:
  Binding binding_;
  Backend& backend_;
  std::unique_ptr<Tactic> over_mpi_;
};

class CollectiveCall final : public ExternalCall {
 public:
  explicit CollectiveCall(Collective collective) : collective_(std::move(collective)) {}

  std::vector<TacticConfig> candidates(const Layer& /*layer*/,
                                       Backend& /*backend*/) const override {
    return {{"collective"}};
  }
  std::unique_ptr<Tactic> make_tactic(const Layer& layer, const TacticConfig& /*config*/,
                                      Backend& backend) const override {
    return std::make_unique<CollectiveTactic>(Binding{collective_, layer}, backend);
  }

 private:
  Collective collective_;
};

}  // namespace

std::shared_ptr<const ExternalCall> make_collective_call(const Collective& collective) {
  return std::make_shared<CollectiveCall>(collective);
}

}  // namespace tinforge
