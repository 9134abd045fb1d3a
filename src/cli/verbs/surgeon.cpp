#include <algorithm>

#include "base/bytes.hpp"
#include "base/text.hpp"
#include "cli/common/choices.hpp"
#include "cli/common/dialect.hpp"
#include "cli/common/model_flags.hpp"
#include "cli/common/named_values.hpp"
#include "cli/common/onnx_flags.hpp"
#include "cli/common/shapes.hpp"
#include "cli/verbs/model_text.hpp"
#include "cli/verbs/model_tools.hpp"
#include "cli/verbs/surgeon_words.hpp"
#include "frontend/onnx/edit/insert.hpp"
#include "frontend/onnx/edit/weights.hpp"
#include "store/settings.hpp"
#include "tools/surgery/outline.hpp"
#include "tools/surgery/surgery.hpp"

namespace tinforge {
namespace {

struct SurgeryFlags {
  std::string path;
  std::string output;
  ModelRequest request;
  OnnxSaveOptions saving;
};

using Edit = std::function<void(edit::Model& model)>;

int operate(const SurgeryFlags& flags, const Edit& edit, const Defaults& defaults) {
  if (flags.output.empty()) fail<UsageError>("give the file to write with -o");
  LoadedModel loaded = load_model(flags.path, flags.request);
  const Shown shown{.is_polygraphys = defaults.copies_lines};
  if (defaults.shows_original_model)
    print_result("Original Model:\n" + describe_model(loaded.model, shown));
  edit(loaded.model);
  save_model(loaded, flags.output, flags.saving);
  print_result("New Model:\n" + describe_model(loaded.model, shown));
  return 0;
}

// A verb that loads a model, edits it and saves it.
struct Surgery {
  Surgery(Command surgeon, const std::string& name, const std::string& help, Edit edit)
      : command(surgeon.verb(name, help, [all = flags, edit, surgeon] {
          return operate(*all, edit, surgeon.dialect().defaults);
        })) {
    command.positional("MODEL", flags->path, "An ONNX model");
    command.output("-o,--output", "FILE", "The model to write, which may be the same file",
                   flags->output, "MODEL");
    add_loading_flags(command.group("LOADING"), flags->request);
    add_saving_flags(command.group("SAVING"), flags->saving);
  }

  std::shared_ptr<SurgeryFlags> flags = std::make_shared<SurgeryFlags>();
  Command command;
};

void add_run_flags(Command command, SessionOptions& data, bool& always_runs) {
  Command flags = command.group("RUNNING THE MODEL FOR ITS SHAPES");
  flags.flag("--force-fallback-shape-inference", always_runs, "Take all shapes from a run");
  add_data_flags(flags, data);
}

void add_extract(Command surgeon) {
  const auto options = std::make_shared<ExtractOptions>();
  Surgery surgery(surgeon, "extract", "Cut out the part between some tensors",
                  [options, surgeon](edit::Model& model) {
                    if (options->inputs.empty() && surgeon.dialect().defaults.keeps_unused_inputs) {
                      for (const edit::Declaration& input : edit::true_inputs(model.graph))
                        options->inputs.push_back({input.name});
                    }
                    extract_model(model, *options);
                  });
  surgery.command.list("--inputs", "NAME:SHAPE:TYPE",
                       "The new inputs; `auto` finds a shape or type",
                       [options](const Words& words) {
                         for (const std::string& word : words)
                           options->inputs.push_back(parse_declaration(word, true));
                       });
  surgery.command.list("--outputs", "NAME:TYPE", "The new outputs", [options](const Words& words) {
    for (const std::string& word : words)
      options->outputs.push_back(parse_declaration(word, false));
  });
  add_shape_inference_flags(surgery.command, surgery.flags->request);
  surgery.command.flag(
      "--no-shape-inference", [options] { options->infers_shapes = false; },
      "Find `auto` only in what the model declares, and in a run");
  add_shapes_flag(surgery.command, "--model-input-shapes", "Input shapes, if the model must run",
                  options->data.input_shapes);
  add_run_flags(surgery.command, options->data, options->always_runs);
}

void add_insert(Command surgeon) {
  const auto node = std::make_shared<edit::Node>();
  Surgery surgery(surgeon, "insert", "Put a node in place of others, or after a tensor",
                  [node](edit::Model& model) {
                    if (node->op.empty() || node->outputs.empty())
                      fail<UsageError>("give the node's --op, --inputs and --outputs");
                    edit::insert_node(model, *node);
                  });
  Command& command = surgery.command;
  command.option("--op", "OP", "The node's operator", node->op);
  command.option("--name", "NAME", "Its name", node->name);
  command.list("--inputs", "NAME", "Its inputs", [node](const Words& names) {
    node->inputs.insert(node->inputs.end(), names.begin(), names.end());
  });
  command.list("--outputs", "NAME", "Its outputs; it comes after one that is also an input",
               [node](const Words& names) {
                 node->outputs.insert(node->outputs.end(), names.begin(), names.end());
               });
  command.list("--attrs", "NAME=VALUE", "Such as axis=1, alpha=0.5, mode=edge or perm=[1,0]",
               [node](const Words& words) {
                 for (const std::string& word : words) {
                   edit::Attribute attribute = parse_attribute(word);
                   if (node->find(attribute.name) != nullptr)
                     fail("'{}' is given twice", attribute.name);
                   node->attributes.push_back(std::move(attribute));
                 }
               });
  add_shape_inference_flags(command, surgery.flags->request);
}

struct SanitizeFlags : SanitizeOptions {
  bool folds = false;
  ModelRequest inference{.infers_shapes = true};

  edit::FoldOptions& fold_options() { return folding ? *folding : folding.emplace(); }

  void override_shapes(const Words& words) {
    for (const std::string& word : words) {
      if (const auto open = parse_open_shape(word)) {
        open_shapes.insert(*open);
        continue;
      }
      for (const auto& [name, shape] : parse_shapes({word}, true)) {
        if (std::ranges::count(shape, -1) == 0) {
          data.input_shapes[name] = shape;
        } else {
          open_shapes[name] = {shape.begin(), shape.end()};
        }
      }
    }
  }
};

void sanitize(edit::Model& model, SanitizeFlags& flags, const Defaults& defaults) {
  if (flags.folding && !flags.folds) {
    defaults.meet_useless_flag("the flags for folding need --fold-constants");
    flags.folding.reset();
  }
  if (flags.folds) flags.fold_options();
  flags.infers_shapes = flags.inference.infers_shapes;
  const std::vector<std::int64_t> counts = sanitize_model(model, flags);
  for (std::size_t pass = 1; pass < counts.size(); ++pass) {
    print_result(
        fmt::format("Folding Constants | Pass {}\nTotal Nodes | Original: {:5}, After Folding: "
                    "{:5} | {:5} Nodes Folded",
                    pass, counts[pass - 1], counts[pass], counts[pass - 1] - counts[pass]));
  }
}

void add_folding_flags(Command command, SanitizeFlags& flags) {
  command.flag("--fold-constants", flags.folds, "Compute what depends on no input's values");
  command.option("--num-passes", "N", "[until nothing changes]", [&](const std::string& text) {
    flags.fold_options().passes = parse_integer(text, 0);
  });
  command.flag(
      "--no-fold-shapes", [&] { flags.fold_options().folds_shapes = false; }, "Keep Shape nodes");
  command.flag(
      "--no-per-pass-shape-inference", [&] { flags.fold_options().infers_shapes = false; },
      "Fold only the shapes that the model declares");
  command.option("--fold-size-threshold", "SIZE", "Keep nodes with a larger result [2G]",
                 [&](const std::string& text) {
                   flags.fold_options().largest_result = parse_byte_count(text);
                 });
}

void add_sanitize(Command surgeon) {
  const auto flags = std::make_shared<SanitizeFlags>();
  Surgery surgery(surgeon, "sanitize", "Fix shapes, fold constants and clean up",
                  [flags, surgeon](edit::Model& model) {
                    sanitize(model, *flags, surgeon.dialect().defaults);
                  });
  Command& command = surgery.command;
  command.flag("--cleanup", flags->cleans_up, "Remove what the outputs do not need");
  command.flag("--toposort", flags->sorts, "Put each node after those that it reads");
  add_output_flags(command, "", surgery.flags->request.outputs);
  add_shape_inference_flags(command, flags->inference);
  command.list("--override-input-shapes", "SHAPE",
               "New shapes for inputs, such as x:[1,3] or x:[batch,3]",
               [flags](const Words& words) { flags->override_shapes(words); });
  add_named_values(command, "--set-unbounded-dds-upper-bound", "N",
                   "Cap the tensors that give sizes which depend on data", flags->upper_bounds,
                   [](const std::string& text) { return parse_integer(text, 0); });
  add_run_flags(command, flags->data, flags->runs_for_shapes);
  add_folding_flags(command.group("FOLDING"), *flags);
}

edit::NameSet read_exclusions(const std::string& path, edit::Graph& graph) {
  if (path.empty()) return {};
  edit::NameSet known;
  edit::for_each_graph(graph, [&](const edit::Graph& one) {
    for (const edit::Constant& constant : one.initializers) known.insert(constant.name);
  });
  edit::NameSet names;
  const std::string text = decoded_text(bytes_of(map_file(path)));
  int number = 0;
  for (const std::string_view line : lines_of(text)) {
    const std::string name(trimmed(line));
    ++number;
    if (name.empty() || known.contains(*names.insert(name).first)) continue;
    print_message("warning", fmt::format("'{}', line {}: the model has no initializer '{}'", path,
                                         number, name));
  }
  return names;
}

void add_weight_verbs(Command surgeon) {
  const auto with_sorted = [](std::string verb, std::function<edit::Names(edit::Model&)> change) {
    return [verb, change](edit::Model& model) {
      edit::for_each_graph(model.graph, edit::sort_nodes);
      print_result(fmt::format("Finished {} {} weights", verb, change(model).size()));
    };
  };
  const Surgery prune(surgeon, "prune", "Zero the two smallest of each four weights",
                      with_sorted("pruning", edit::prune_weights));
  const auto list = std::make_shared<std::string>();
  Surgery strip(surgeon, "weight-strip", "Empty the weights, and keep their types and shapes",
                with_sorted("stripping", [list](edit::Model& model) {
                  return edit::strip_weights(model, read_exclusions(*list, model.graph));
                }));
  strip.command.option("--exclude-list", "FILE", "Weights to keep, one name on each line", *list);
  const Surgery reconstruct(surgeon, "weight-reconstruct",
                            "Fill stripped weights with random numbers",
                            with_sorted("reconstructing", edit::reconstruct_weights));
}

int prepare(const SurgeryFlags& flags) {
  const LoadedModel loaded = load_model(flags.path, flags.request);
  const std::string outline = outline_of(loaded.model);
  if (flags.output.empty()) return std::fputs(outline.c_str(), stdout) < 0 ? 1 : 0;
  write_file(flags.output, outline);
  return 0;
}

void add_outline_verbs(Command surgeon) {
  const auto flags = std::make_shared<SurgeryFlags>();
  Command command = surgeon.verb("prepare", "Write the graph as JSON, to edit for `operate`",
                                 [flags] { return prepare(*flags); });
  command.positional("MODEL", flags->path, "An ONNX model");
  command.output("-o,--output", "FILE", "[standard output]", flags->output);
  add_loading_flags(command.group("LOADING"), flags->request);
  const auto path = std::make_shared<std::string>();
  Surgery surgery(surgeon, "operate", "Apply the edited JSON of `prepare`",
                  [path](edit::Model& model) {
                    if (path->empty()) fail<UsageError>("give the JSON with -c");
                    apply_outline(model, *path);
                  });
  surgery.command.option("-c,--config", "FILE", "The edited JSON", *path);
}

}  // namespace

void add_surgeon(Command root) {
  const Command surgeon = root.verb("surgeon", "Edit an ONNX model");
  add_extract(surgeon);
  add_insert(surgeon);
  add_sanitize(surgeon);
  add_weight_verbs(surgeon);
  add_outline_verbs(surgeon);
}

}  // namespace tinforge
