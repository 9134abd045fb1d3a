// Shows what Tinforge finds on this machine, and the command that installs what it lacks.
#include <fmt/ranges.h>
#include <unistd.h>

#include <filesystem>

#include "backends/cuda_module.hpp"
#include "base/cores.hpp"
#include "cli/common/terminal.hpp"
#include "cli/verbs/verbs.hpp"
#include "formats/json.hpp"
#include "tinforge/tinforge.hpp"
#include "tools/cache/cache_tools.hpp"

namespace tinforge {
namespace {

struct DoctorFlags {
  CacheOptions cache;
  bool prints_json = false;
};

struct CacheHealth {
  CacheSettings settings;
  std::size_t engines = 0;
  std::uint64_t bytes = 0;
  std::string fault;
};

CacheHealth examine_cache(const CacheOptions& options) {
  CacheHealth health{resolve(options)};
  if (health.settings.directory.empty()) {
    health.fault = "neither HOME nor TINFORGE_CACHE_DIR is set";
    return health;
  }
  // The folder is made at the first write.
  std::filesystem::path nearest = health.settings.directory;
  std::error_code ignored;
  while (nearest.has_relative_path() && !std::filesystem::exists(nearest, ignored))
    nearest = nearest.parent_path();
  if (!std::filesystem::is_directory(nearest, ignored) ||
      access(nearest.c_str(), W_OK | X_OK) != 0) {
    health.fault = fmt::format("'{}' is not a folder that can be written to", nearest.string());
  }
  try {
    const CacheListing listing = list_cache(Store(health.settings.directory));
    health.engines = listing.entries.size();
    health.bytes = listing.bytes;
  } catch (const FileError& error) {
    if (health.fault.empty()) health.fault = error.what();
  }
  return health;
}

// With no GPU, only NVRTC is of use: it builds for targets.
std::string mending_command(const CudaReport& cuda) {
  Words requirements;
  for (const CudaReport::Part& library : cuda.libraries) {
    if (!library.fault.empty() && (!cuda.cards.empty() || library.name == "NVRTC"))
      requirements.push_back(fmt::format("'{}'", library.requirement));
  }
  return requirements.empty()
             ? ""
             : fmt::format("pip install --upgrade {}", fmt::join(requirements, " "));
}

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json part_as_json(const CudaReport::Part& part) {
  return {{"path", text_or_null(part.path)},
          {"version", text_or_null(part.version)},
          {"fault", text_or_null(part.fault)}};
}

void print_health_as_json(const CudaReport& cuda, const CacheHealth& cache) {
  Json gpus = Json::array();
  for (const CudaReport::Card& card : cuda.cards) {
    gpus.push_back({{"name", text_or_null(card.name)},
                    {"architecture", card.architecture},
                    {"multiprocessors", card.multiprocessors},
                    {"fault", text_or_null(card.fault)}});
  }
  Json libraries = Json::object();
  for (const CudaReport::Part& library : cuda.libraries)
    libraries[library.name] = part_as_json(library);
  fmt::println("{}", to_text({{"version", version()},
                              {"threads", default_threads()},
                              {"gpus", gpus},
                              {"driver", part_as_json(cuda.driver)},
                              {"libraries", libraries},
                              {"cache",
                               {{"directory", text_or_null(cache.settings.directory)},
                                {"engines", cache.engines},
                                {"size_bytes", cache.bytes},
                                {"fault", text_or_null(cache.fault)}}},
                              {"command", text_or_null(mending_command(cuda))}}));
}

std::string describe_part(const CudaReport::Part& part) {
  Words facts{part.version, part.path, part.fault};
  std::erase(facts, "");
  return fmt::to_string(fmt::join(facts, ", "));
}

void print_health(const CudaReport& cuda, const CacheHealth& cache) {
  Table rows{{"tinforge", std::string(version())},
             {"cpu", fmt::format("{}, {} threads", open_backend("cpu")->info().description,
                                 default_threads())},
             {"driver", describe_part(cuda.driver)}};
  for (std::size_t i = 0; i < cuda.cards.size(); ++i) {
    const CudaReport::Card& card = cuda.cards[i];
    rows.push_back({fmt::format("cuda:{}", i),
                    card.fault.empty() ? fmt::format("{}, sm_{}, {} multiprocessors", card.name,
                                                     card.architecture, card.multiprocessors)
                                       : card.fault});
  }
  for (const CudaReport::Part& library : cuda.libraries) {
    const bool is_missing = library.path.empty();
    rows.push_back({library.name, is_missing ? library.fault.substr(0, library.fault.find(": pip"))
                                             : describe_part(library)});
  }
  const CacheSettings& settings = cache.settings;
  rows.push_back(
      {"cache",
       cache.fault.empty()
           ? fmt::format("{}, {} engines, {} of {}, mode {}", settings.directory, cache.engines,
                         describe_bytes(cache.bytes), describe_bytes(settings.max_bytes),
                         kCacheModeNames.begin()[static_cast<int>(settings.mode)])
           : cache.fault + ": set TINFORGE_CACHE_DIR"});
  if (const std::string command = mending_command(cuda); !command.empty())
    rows.push_back({cuda.cards.empty() ? "for --target" : "to mend", command});
  print_table(rows);
}

}  // namespace

void add_doctor(Command root) {
  const auto flags = std::make_shared<DoctorFlags>();
  Command command = root.verb(
      "doctor", "Show the GPUs, libraries and cache that are found, and what to install", [flags] {
        const CacheHealth cache = examine_cache(flags->cache);
        (flags->prints_json ? print_health_as_json : print_health)(examine_cuda(), cache);
        return 0;
      });
  command.option("--cache-dir", "DIR", "[TINFORGE_CACHE_DIR, ~/.cache/tinforge]",
                 flags->cache.directory);
  command.flag("--json", flags->prints_json, "Print one JSON object in place of the table");
}

}  // namespace tinforge
