#include "engine/versioned_graph.hpp"

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "base/file_changes.hpp"
#include "engine/engine_file.hpp"
#include "formats/safetensors.hpp"
#include "frontend/builder/recorder.hpp"
#include "frontend/external_ops.hpp"

namespace tinforge {
namespace {

Source record(const GraphFunction& define, const EngineOptions& options) {
  const auto recorder = std::make_shared<GraphRecorder>(options);
  GraphBuilder builder(recorder);
  define(builder);
  return recorder->finish();
}

Source with_file_weights(const std::string& stripped, const std::shared_ptr<TensorMap>& files) {
  Source source = read_engine_file(copy_of(byte_tensor(stripped, {})), "a cached graph").source;
  for (OnnxModel::Weight& weight : source.model.weights) {
    if (!weight.name.empty()) weight.bytes = byte_tensor(bytes_of(files->at(weight.name)), files);
  }
  return source;
}

}  // namespace

Source source_of_graph(const GraphFunction& define, const EngineOptions& options, Cache& cache,
                       CacheKey cache_key) {
  if (options.graph_version.empty()) return record(define, options);
  if (options.name.empty()) fail<InputError>("a graph_version needs a name beside it");
  // A hit finds each weight by its name alone, so names that clash fail from the first open on.
  const auto files = std::make_shared<TensorMap>(load_safetensors(options.weights).tensors);
  if (cache.mode() == CacheMode::off) return record(define, options);
  cache_key["plugins"] = digest_of(load_plugins(options.plugins).get());
  std::vector<std::shared_ptr<const MappedFile>> shards;
  for (const std::string& path : options.weights) {
    for (const std::string& shard : safetensors_files(path)) {
      cache_key["weights"] += cache.digest_of(*shards.emplace_back(MappedFile::open(shard)));
    }
  }
  const ItemId id{ItemKind::memo, entry_id(cache_key).key};
  if (const auto item = cache.read(id)) return with_file_weights(item->payload, files);
  const Source source = record(define, options);
  for (const auto& shard : shards) require_unchanged({shard.get()});
  Source stripped = source;
  for (OnnxModel::Weight& weight : stripped.model.weights) {
    if (!weight.name.empty()) weight.bytes = {};
  }
  cache.write(id, "", engine_file_bytes({stripped}));
  return source;
}

}  // namespace tinforge
