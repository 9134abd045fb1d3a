// Each family of kernels on each architecture, within that GPU's limits. TINFORGE_NVRTC_LIBRARY
// chooses the NVRTC.
#include <elf.h>
#include <fmt/format.h>
#include <gtest/gtest.h>

#include <map>

#include "backends/cuda/cuda_backend.hpp"
#include "backends/cuda/nvrtc.hpp"
#include "backends/cuda/tactics/families.hpp"
#include "backends/gpu.hpp"
#include "base/bytes.hpp"
#include "base/parallel.hpp"
#include "passes/pipeline.hpp"
#include "support/cases.hpp"

namespace tinforge::cuda {
namespace {

struct Resources {
  std::int64_t registers = 0;
  std::int64_t static_shared_bytes = 0;
};

// By the name of each kernel. The section .nv.info holds records of a format, an attribute and a
// size or a value.
std::map<std::string, Resources> resources_in(std::string_view cubin) {
  constexpr char kSizedFormat = 4;
  constexpr char kRegisterCount = 0x2F;
  constexpr std::string_view kShared = ".nv.shared.";
  const auto header = record_at<Elf64_Ehdr>(cubin);
  const auto section_at = [&](std::size_t i) {
    return record_at<Elf64_Shdr>(cubin.substr(header.e_shoff + i * header.e_shentsize));
  };
  const auto text_at = [&](std::size_t table, std::size_t offset) {
    return std::string(&cubin.at(section_at(table).sh_offset + offset));
  };
  std::map<std::string, Resources> found;
  for (std::size_t i = 0; i < header.e_shnum; ++i) {
    const Elf64_Shdr section = section_at(i);
    const std::string name = text_at(header.e_shstrndx, section.sh_name);
    if (name.starts_with(kShared))
      found[name.substr(kShared.size())].static_shared_bytes = section.sh_size;
    if (name != ".nv.info") continue;
    const Elf64_Shdr symbols = section_at(section.sh_link);
    for (std::string_view rest = cubin.substr(section.sh_offset, section.sh_size); !rest.empty();) {
      if (rest[1] == kRegisterCount) {
        const auto symbol = record_at<Elf64_Sym>(cubin.substr(
            symbols.sh_offset + record_at<std::uint32_t>(rest.substr(4)) * sizeof(Elf64_Sym)));
        found[text_at(symbols.sh_link, symbol.st_name)].registers =
            record_at<std::uint32_t>(rest.substr(8));
      }
      rest.remove_prefix(4 +
                         (rest[0] == kSizedFormat ? record_at<std::uint16_t>(rest.substr(2)) : 0));
    }
  }
  return found;
}

// The list has no composite that a back end must claim.
std::vector<test::Case> cases_with_composites() {
  using enum DataType;
  const auto composites = [](test::CaseBuilder& b) {
    const Value state = b.in({4, 256});
    b.out(b.emit_all(op::Recurrence{op::Recurrence::Cell::lstm, false, false},
                     {b.in({9, 4, 1024}), b.weights({256, 1024}), b.weights({1024}), state, state})
              .back());
    b.out(b.emit(op::Fourier{129, false}, {b.in({9, 256, 1})}));
    b.out(b.emit(op::Suppress{50, 0},
                 {b.in({1, 900, 4}), b.in({3, 900}), b.in(boolean, {3, 900}), b.in({})}));
    b.out(b.emit(op::RoiAlign{7, 7, false},
                 {b.in({1, 20, 20, 8}), b.in(int64, {5}), b.in({5, 2, 3})}));
  };
  std::vector<test::Case> cases = test::all_cases();
  cases.push_back({"composites", {float32, float16}, composites, {{}}});
  return cases;
}

struct Kernel {
  std::string origin;
  KernelSpec spec;
  std::int64_t appetite = 0;
};

class CudaArchitecture : public testing::TestWithParam<int> {
 protected:
  // Of each family the greediest kernel. Also the least for each type, where types have code of
  // their own: on mma.sync, and in sm_75's primitives.
  void consider(const std::string& name, const Layer& layer, const TacticConfig& config) {
    Kernel kernel{name + ": " + to_string(config), generate(layer, config, target)};
    for (const KernelLaunch& launch : kernel.spec.launches) {
      EXPECT_LE(launch.shared_bytes, target.shared_bytes) << kernel.origin;
      EXPECT_TRUE(launch.cluster == 1 || target.has_clusters()) << kernel.origin;
      kernel.appetite = std::max(kernel.appetite, launch.shared_bytes + launch.threads);
    }
    Kernel& greediest = kernels[config.family];
    if (kernel.appetite > greediest.appetite) greediest = kernel;
    if (layer.inputs.empty() || (config.family != kMmaGemmFamily.name && target.architecture > 75))
      return;
    Kernel& least = kernels[fmt::format("{} {}", config.family, layer.inputs[0].dtype)];
    if (least.appetite == 0 || kernel.appetite < least.appetite) least = kernel;
  }

  void check(const Kernel& kernel) {
    constexpr std::int64_t kMostRegisters = 255;
    constexpr std::int64_t kMostThreads = 1024;
    // From sm_90 on, a cubin counts what the system reserves for each block.
    const std::int64_t reserved = target.architecture >= 90 ? 1024 : 0;
    const std::string cubin = compile_kernels(kernel.spec.source, target, tuning_cache);
    ASSERT_TRUE(cubin.starts_with(ELFMAG)) << kernel.origin;
    std::map<std::string, Resources> resources = resources_in(cubin);
    for (const KernelLaunch& launch : kernel.spec.launches) {
      const auto [registers, static_bytes] = resources[launch.name];
      SCOPED_TRACE(kernel.origin + ": " + launch.name);
      EXPECT_GT(registers, 0);
      EXPECT_LE(registers, kMostRegisters);
      EXPECT_LE(launch.threads, kMostThreads);
      EXPECT_LE(round_up(registers, 8) * round_up(launch.threads, 32), kRegistersPerMultiprocessor);
      EXPECT_LE(static_bytes + launch.shared_bytes, target.shared_bytes + reserved);
    }
  }

  const GpuTarget target{GetParam(), describe_gpu(fmt::format("sm_{}", GetParam())).multiprocessors,
                         shared_bytes_of(GetParam())};
  LayeredTuningCache tuning_cache;
  std::map<std::string, Kernel> kernels;
};

TEST_P(CudaArchitecture, EachFamilyCompilesWithinItsLimits) {
  for (const test::Case& test_case : cases_with_composites()) {
    for (const Layer& layer : test_case.layers(capabilities_of(target)).layers) {
      const Configs configs =
          list_generated(layer, {test_case.sizes[0], false, 3, tuning_cache}, target);
      EXPECT_FALSE(configs.empty()) << test_case.name;
      for (const TacticConfig& config : configs) consider(test_case.name, layer, config);
    }
  }
  // A family may be for Hopper alone, but some case must then reach it there.
  for (const KernelFamily* family : all_families()) {
    const bool is_due = target.has_wgmma() ||
                        (family != &kWgmmaGemmFamily && family != &kPipelinedAttentionFamily &&
                         family != &kClusterRecurrenceFamily);
    EXPECT_EQ(kernels.contains(std::string(family->name)), is_due) << family->name;
  }
  parallel_jobs(std::ssize(kernels), [&](std::int64_t i) {
    const Kernel& kernel = std::next(kernels.begin(), i)->second;
    try {
      check(kernel);
    } catch (const DeviceError& error) {
      ADD_FAILURE() << kernel.origin << ": " << error.what();
    }
  });
}

INSTANTIATE_TEST_SUITE_P(Each, CudaArchitecture, testing::Values(75, 80, 86, 89, 90, 100, 120),
                         [](const auto& one) { return fmt::format("sm_{}", one.param); });

}  // namespace
}  // namespace tinforge::cuda
