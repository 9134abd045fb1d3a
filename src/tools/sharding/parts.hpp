#pragma once

#include <map>
#include <string>
#include <unordered_map>

#include "tools/sharding/facts.hpp"
#include "tools/sharding/writer.hpp"

namespace tinforge {

/// One rank's part of a tensor. Its `axis` holds `outer` runs, and the rank has its share of each.
struct Part {
  std::string name;
  int axis = 0;
  /// More than 1 after a reshape such as [batch, sequence] to [batch * sequence].
  Dim outer = 1;
  /// The whole length of the sequence, and a tensor and an axis that have it.
  Dim length;
  std::string measured;
  int measured_axis = 0;
  /// The matmuls that have gone into it. Where two ways to split meet, the costlier one stays.
  int matmuls = 0;
};

/// Which of a model's tensors are split. It adds the collectives that give one in the other form.
class Parts {
 public:
  Parts(const edit::Graph& graph, const TensorFacts& facts, ShardWriter& writer, int ranks);

  /// Null if the tensor is only whole.
  const Part* find(const std::string& tensor) const;
  /// The name of the tensor as the unsharded model has it.
  std::string whole(const std::string& tensor);
  /// Its part along any axis. Throws InputError if that cannot be split.
  Part cut(const std::string& tensor, int axis);

  /// Has later nodes see a whole tensor as split. `stays_whole` lets them have it without a gather.
  void scatter(const std::string& tensor, int axis, const std::string& reduction, bool stays_whole);
  /// Adds `rewritten`, which computes parts of what `original` does.
  void add_split(const edit::Node& original, edit::Node rewritten, const Part& like);
  /// Adds a node on whole tensors.
  void add_whole(edit::Node node);

 private:
  Part divide(const std::string& tensor, const std::string& source, int axis,
              const std::string& reduction);
  std::string name_whole(const std::string& tensor);

  const TensorFacts& facts_;
  ShardWriter& writer_;
  /// 0 if any number will do.
  int ranks_;
  edit::NameSet outputs_;
  std::unordered_map<std::string, Part> parts_;
  std::unordered_map<std::string, const edit::Node*> makers_;
  edit::Renaming wholes_;
  std::map<std::pair<std::string, int>, Part> cuts_;
};

}  // namespace tinforge
