// test_collectives.py starts this on two ranks, with a stand-in for NCCL.
#include <gmock/gmock.h>

#include "backends/external.hpp"
#include "base/convert.hpp"
#include "collectives/job.hpp"
#include "collectives/launch.hpp"
#include "collectives/ops.hpp"
#include "compiler/compile.hpp"
#include "runtime/executor.hpp"

namespace tinforge {
namespace {

using testing::ElementsAre;
using Words = std::vector<std::string>;

class NamedQueue final : public Queue {
 public:
  explicit NamedQueue(std::unique_ptr<Queue> host) : host_(std::move(host)) {}
  void copy(void* target, const void* source, std::size_t bytes) override {
    host_->copy(target, source, bytes);
  }
  void fill(void* target, std::uint8_t byte, std::size_t bytes) override {
    host_->fill(target, byte, bytes);
  }
  void synchronize() override { host_->synchronize(); }
  double time(const std::function<void()>& work) override { return host_->time(work); }
  void* stream() const override { return const_cast<char*>("stream"); }
  std::int32_t* fault() override { return host_->fault(); }

 private:
  std::unique_ptr<Queue> host_;
};

class PretendGpuBackend final : public Backend, public ExternalHost {
 public:
  const DeviceInfo& info() const override { return info_; }
  Capabilities capabilities() const override { return host_->capabilities(); }
  std::shared_ptr<void> allocate(std::size_t bytes) override { return host_->allocate(bytes); }
  std::shared_ptr<const void> upload(const Tensor& tensor) override {
    return host_->upload(tensor);
  }
  std::unique_ptr<Queue> create_queue() override {
    return std::make_unique<NamedQueue>(host_->create_queue());
  }
  std::vector<TacticConfig> candidates(const Layer& layer, const TacticContext& context) override {
    return host_->candidates(layer, context);
  }
  std::unique_ptr<Tactic> make_tactic(const Layer& layer, const TacticConfig& config,
                                      const TacticContext& context) override {
    return host_->make_tactic(layer, config, context);
  }
  void in_context(const std::function<void()>& work) const override { work(); }
  int architecture() const override { return 0; }
  std::unique_ptr<ExternalKernel> load_kernel(const KernelImage& /*image*/) const override {
    throw UnsupportedError("a pretend GPU runs no kernels");
  }

 private:
  std::shared_ptr<Backend> host_ = open_backend("reference");
  DeviceInfo info_{.name = "cuda:0", .uses_host_memory = false};
};

TEST(PretendGpu, RunsEachCollective) {
  if (launched_ranks() != 2) GTEST_SKIP() << "it needs two ranks";
  Builder builder;
  const CollectiveOps ops;
  const Value x = builder.input("x", {DataType::float32, {2}});
  for (const auto& [operation, reduction] :
       {std::pair("all_gather", "none"), std::pair("reduce_scatter", "min"),
        std::pair("all_reduce", "sum"), std::pair("broadcast", "none")}) {
    const ExternalAttributes attributes{{"collective_operation", Words{operation}},
                                        {"reduce_op", Words{reduction}},
                                        {"root", Ints{1}}};
    builder.output(operation, ops.add(builder, "DistCollective", {x}, attributes).at(0));
  }
  LayeredTuningCache tuning_cache;
  Executor executor(
      build_plan(builder.finish(), std::make_shared<PretendGpuBackend>(), {}, tuning_cache));
  const bool is_first = Job::join().rank() == 0;
  const std::vector<Tensor> results = executor.run(std::vector{
      float_tensor(DataType::float32, {2}, {is_first ? 1.0 : 3.0, is_first ? 8.0 : 5.0})});
  EXPECT_THAT(to_vector<double>(results[0]), ElementsAre(1, 8, 3, 5));
  EXPECT_THAT(to_vector<double>(results[1]), ElementsAre(is_first ? 1 : 5));
  EXPECT_THAT(to_vector<double>(results[2]), ElementsAre(4, 13));
  EXPECT_THAT(to_vector<double>(results[3]), ElementsAre(3, 5));
}

}  // namespace
}  // namespace tinforge
