#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#pragma GCC visibility push(default)

namespace tinforge {

/// Polygraphy's hints file.
struct ShardHints {
  struct Layer {
    std::string queries;
    bool gathers_keys = true;
    bool gathers_queries = false;
  };
  struct Port {
    std::string name;
    int axis = 0;
    std::optional<int> rank;
  };

  std::vector<Layer> layers;
  /// The files of Polygraphy 0.49.26 leave both to be found.
  std::optional<std::vector<Port>> inputs;
  std::vector<Port> outputs;
  int key_axis = 0;
  int value_axis = 0;
  std::optional<int> key_rank;
  std::string scatter_op = "max";
  int group_size = 0;
  int root = 0;
  std::vector<int> groups;
};

/// No release of Polygraphy reads the files of the other two.
enum class HintsLayout : std::uint8_t { of_0_49_26, of_0_49_27, of_0_50 };

/// Takes every layout. Throws FileError.
ShardHints read_shard_hints(const std::string& path);
std::string to_json(const ShardHints& hints, HintsLayout layout);

}  // namespace tinforge

#pragma GCC visibility pop
