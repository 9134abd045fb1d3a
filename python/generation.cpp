#include "generation.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

namespace tinforge::python {
namespace {

using Unlocked = nb::call_guard<nb::gil_scoped_release>;
// The members of GenerateOptions, in their order.
using Members = std::tuple<std::int64_t, double, std::int64_t, double, std::optional<std::uint64_t>,
                           std::optional<Tokens>, bool>;

Generation generate(const Generator& generator, const std::vector<Tokens>& ids,
                    const std::vector<Tensor>& features, const Members& members) {
  std::vector<Prompt> prompts;
  for (std::size_t i = 0; i < ids.size(); ++i)
    prompts.push_back({ids[i], features.empty() ? Tensor() : features.at(i)});
  return generator.generate(prompts, std::make_from_tuple<GenerateOptions>(members));
}

void extend(Generation& generation, const std::vector<Tokens>& ids, const Members& members) {
  generation.extend(ids, std::make_from_tuple<GenerateOptions>(members));
}

std::vector<std::string> endings(const Generation& generation) {
  std::vector<std::string> names;
  for (const Ending ending : generation.endings()) names.emplace_back(name_of(ending));
  return names;
}

auto describe(const Generator& generator) {
  const GeneratorInfo& info = generator.info();
  return std::tuple(info.family, info.vocabulary, info.context_length, info.stop_tokens);
}

}  // namespace

void bind_generation(nb::module_& module, OptionReader read_options) {
  nb::class_<State>(module, "State")
      .def(nb::init<const Engine&, const std::map<std::string, std::string>&>())
      .def("set", &State::set, Unlocked())
      .def("get", &State::get, Unlocked())
      .def("reset", &State::reset, Unlocked())
      .def("run", &State::run, Unlocked());
  nb::class_<Generation>(module, "Generation")
      .def("next", &Generation::next, Unlocked())
      .def("cancel", &Generation::cancel)
      .def("extend", &extend, Unlocked())
      .def("sequences", &Generation::sequences)
      .def("endings", &endings)
      .def("logits", &Generation::logits, nb::rv_policy::copy)
      .def("cache_bytes", &Generation::cache_bytes);
  nb::class_<Generator>(module, "Generator")
      .def("info", &describe)
      .def("engine", &Generator::engine, nb::rv_policy::copy)
      .def("generate", &generate, Unlocked());
  module.def("open_generator", [read_options](const nb::bytes& folder,
                                              const std::map<std::string, std::string>& plain,
                                              const nb::dict& given, int batch_size) {
    const GeneratorOptions options{read_options(plain, given), batch_size};
    const std::string path(folder.c_str(), folder.size());
    const nb::gil_scoped_release release;
    return open_generator(path, options);
  });
}

}  // namespace tinforge::python
