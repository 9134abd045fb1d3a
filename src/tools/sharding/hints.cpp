#include "tools/sharding/hints.hpp"

#include <algorithm>

#include "base/mapped_file.hpp"
#include "collectives/collective.hpp"
#include "formats/json.hpp"

namespace tinforge {
namespace {

using OrderedJson = nlohmann::ordered_json;

constexpr const char* kClass = "polygraphy_class";

int integer_of(const Json& value, std::string_view key, int least, int greatest) {
  if (!value.is_number_integer() || value.get<double>() < least || value.get<double>() > greatest) {
    fail<FileError>("'{}' must be a whole number from {} to {}, not {:.40}", key, least, greatest,
                    to_text(value));
  }
  return value;
}

std::optional<int> integer_in(const Json& object, const char* key, int least, int greatest) {
  if (!object.contains(key) || object.at(key).is_null()) return std::nullopt;
  return integer_of(object.at(key), key, least, greatest);
}

int axis_in(const Json& object, const char* key) {
  return integer_in(object, key, -kMaxRank, kMaxRank).value_or(0);
}

Json list_in(const Json& object, const char* key) {
  const Json list = object.value(key, Json());
  if (!list.is_null() && !list.is_array()) fail<FileError>("'{}' must be a list", key);
  return list.is_null() ? Json::array() : list;
}

std::vector<ShardHints::Port> ports_in(const Json& file, const char* key) {
  std::vector<ShardHints::Port> ports;
  for (const Json& port : list_in(file, key)) {
    ports.push_back(
        {port.at("name"), axis_in(port, "seq_len_idx"), integer_in(port, "rank", 0, kMaxRank)});
  }
  return ports;
}

void read_ranks(const Json& file, ShardHints& hints) {
  const bool is_nested = file.contains("dist_collectives");
  const Json& settings = is_nested ? file.at("dist_collectives") : file;
  const char* size_key = settings.contains("n_gpus") ? "n_gpus" : "group_size";
  hints.group_size = integer_in(settings, size_key, 0, kMostRanks).value_or(0);
  if (const int stated = integer_in(settings, "nb_rank", 0, kMostRanks).value_or(1); stated > 1) {
    if (hints.group_size != 0 && hints.group_size != stated) {
      fail<FileError>("'nb_rank' is {}, but 'group_size' is {}", stated, hints.group_size);
    }
    hints.group_size = stated;
  }
  hints.root = integer_in(settings, "root", -1, kMostRanks).value_or(0);
  for (const Json& rank : list_in(settings, "groups")) {
    hints.groups.push_back(integer_of(rank, "groups", 0, kMostRanks));
  }
  hints.scatter_op = settings.value(is_nested ? "reduce_op" : "reduce_scatter_reduce_op", "max");
}

ShardHints parse_hints(const Json& file) {
  if (!file.is_object() || !file.contains("attention_layers")) {
    fail<FileError>("it has no 'attention_layers'; `template shard-hints` writes such a file");
  }
  if (const std::string kind = file.value("parallelism", "CP"); kind != "CP") {
    fail<FileError>("its parallelism is '{}', but only CP (along the sequence) is supported", kind);
  }
  ShardHints hints;
  for (const Json& layer : list_in(file, "attention_layers")) {
    const std::string queries = layer.at("q");
    if (!layer.value("replace", Json()).is_null()) {
      fail<FileError>("the attention of '{}' is to be replaced by a layer of TensorRT's", queries);
    }
    hints.layers.push_back(
        {queries, layer.value("gather_kv", true), layer.value("gather_q", false)});
  }
  if (file.contains("inputs")) hints.inputs = ports_in(file, "inputs");
  hints.outputs = ports_in(file, "outputs");
  hints.key_axis = axis_in(file, "k_seq_len_idx");
  hints.value_axis = axis_in(file, "v_seq_len_idx");
  hints.key_rank = integer_in(file, "kv_rank", 0, kMaxRank);
  read_ranks(file, hints);
  return hints;
}

OrderedJson or_null(const std::optional<int>& value) {
  return value ? OrderedJson(*value) : OrderedJson();
}

OrderedJson describe_ports(const std::vector<ShardHints::Port>& ports) {
  OrderedJson list = OrderedJson::array();
  for (const auto& [name, axis, rank] : ports) {
    list.push_back(
        {{"name", name}, {"seq_len_idx", axis}, {"rank", or_null(rank)}, {kClass, "ShardTensor"}});
  }
  return list;
}

}  // namespace

ShardHints read_shard_hints(const std::string& path) {
  const auto file = MappedFile::open(path);
  return while_reading(fmt::format("cannot read the hints '{}'", path),
                       [&] { return parse_hints(parse_json(file->bytes())); });
}

std::string to_json(const ShardHints& hints, HintsLayout layout) {
  const bool is_oldest = layout == HintsLayout::of_0_49_26;
  OrderedJson ranks = {{is_oldest ? "n_gpus" : "group_size", hints.group_size},
                       {"root", hints.root},
                       {"groups", hints.groups}};
  OrderedJson file = {{"parallelism", "CP"}};
  if (layout == HintsLayout::of_0_50) {
    ranks.update({{"nb_rank", std::max(hints.group_size, 1)},
                  {"reduce_op", hints.scatter_op},
                  {kClass, "DistCollective"}});
    file["dist_collectives"] = ranks;
  } else {
    file.update(ranks);
  }
  OrderedJson layers = OrderedJson::array();
  for (const auto& [queries, gathers_keys, gathers_queries] : hints.layers) {
    layers.push_back({{"q", queries}, {"gather_kv", gathers_keys}, {"gather_q", gathers_queries}});
    if (!is_oldest) layers.back()[kClass] = "AttentionLayerHint";
  }
  file["attention_layers"] = layers;
  if (!is_oldest) {
    file["inputs"] = describe_ports(hints.inputs.value_or(std::vector<ShardHints::Port>()));
    file["outputs"] = describe_ports(hints.outputs);
    file["k_seq_len_idx"] = hints.key_axis;
    file["v_seq_len_idx"] = hints.value_axis;
    file["kv_rank"] = or_null(hints.key_rank);
  }
  if (layout == HintsLayout::of_0_49_27) file["reduce_scatter_reduce_op"] = hints.scatter_op;
  file[kClass] = "ShardHints";
  return file.dump(4, ' ', false, OrderedJson::error_handler_t::replace) + "\n";
}

}  // namespace tinforge
