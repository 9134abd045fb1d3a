#include <unistd.h>

#include <cstring>
#include <tinforge/plugin.hpp>

namespace {

namespace tp = tinforge::plugin;

void like_input(const tp::Rule& rule) { rule.add_output(rule.input(0)); }

// Of x[rows, columns] and w[columns]: nothing, x * w, its sums by row, and its number of rows.
const tp::Op kWeigh{
    .name = "Weigh",
    .shape_rule =
        [](const tp::Rule& rule) {
          const tp::Type x = rule.input(0);
          tp::require(x.shape.size() == 2, "x must be a matrix");
          rule.require_equal(x.shape[1], rule.input(1).shape.at(0), "the columns and the weights");
          rule.add_output({TINFORGE_FLOAT32, {0}});
          rule.add_output(x);
          rule.add_output({TINFORGE_FLOAT32, {x.shape[0]}});
          rule.add_output({TINFORGE_INT64, {}});
        },
    .implementations = {
        {.name = "by_scratch",
         .elements = {TINFORGE_FLOAT32},
         .scratch_bytes = [](const tp::Call& call) { return call.input(0).size() * 8; },
         .run =
             [](const tp::Call& call) {
               const auto x = call.input(0).values<float>();
               const auto w = call.input(1).values<float>();
               auto* products = static_cast<double*>(call.scratch());
               for (std::size_t i = 0; i < x.size(); ++i) products[i] = x[i] * w[i % w.size()];
               std::ranges::fill(call.output(2).values<float>(), 0);
               for (std::size_t i = 0; i < x.size(); ++i) {
                 call.output(1).values<float>()[i] = products[i];
                 call.output(2).values<float>()[i / w.size()] += products[i];
               }
               call.output(3).values<std::int64_t>()[0] = call.input(0).shape[0];
             }}}};

// Counts up, for as long as an expression of its input's length says.
const tp::Op kCount{
    .name = "my.Count",
    .shape_rule =
        [](const tp::Rule& rule) {
          const tp::Size n = rule.input(0).shape.at(0);
          const tp::Size known = n.value() ? 1 : 2;
          rule.add_output({TINFORGE_INT32, {known, min(max((3 * n + 1) / 2, 4), 12) - n}});
        },
    .implementations = {{.name = "plain", .run = [](const tp::Call& call) {
                           int next = 0;
                           for (int& value : call.output(0).values<int>()) value = next++;
                         }}}};

std::vector<double> numbers_of(const tp::Attributes& given) {
  std::vector<double> all{1.0 * given.integer("i", 7), given.real("f", 0.5)};
  for (const char letter : given.text("s", "")) all.push_back(letter);
  if (given.has("ints")) std::ranges::copy(given.integers("ints"), std::back_inserter(all));
  if (given.has("floats")) std::ranges::copy(given.reals("floats"), std::back_inserter(all));
  if (!given.has("texts")) return all;
  for (const std::string& text : given.texts("texts")) all.push_back(text.size());
  return all;
}

const tp::Op kEcho{.name = "Echo",
                   .attributes = "i f s ints floats texts",
                   .shape_rule =
                       [](const tp::Rule& rule) {
                         rule.add_output({TINFORGE_FLOAT64, {std::ssize(numbers_of(rule))}});
                       },
                   .implementations = {{.name = "plain", .run = [](const tp::Call& call) {
                                          std::ranges::copy(numbers_of(call),
                                                            call.output(0).values<double>().data());
                                        }}}};

tp::Implementation racer(const char* name, int microseconds, float error) {
  return {.name = name, .run = [=](const tp::Call& call) {
            if (microseconds > 0) usleep(microseconds);
            const auto x = call.input(0).values<float>();
            for (std::size_t i = 0; i < x.size(); ++i) {
              call.output(0).values<float>()[i] = 1000 * x[i];
              call.output(1).values<float>()[i] = x[i] + error;
            }
          }};
}

void twice_like_input(const tp::Rule& rule) {
  like_input(rule);
  like_input(rule);
}

void fail_to_run(const tp::Call& call) {
  const std::string how = call.text("how");
  if (how == "oddly") throw 1;
  if (how == "by type") call.input(0).values<int>();
  if (how == "by launch") call.launch("kernel", {1});
  const float first = call.input(0).values<float>()[0];
  tp::require(first >= 0, "the first value is negative");
  std::ranges::fill(call.output(0).values<float>(), first);
}

const tp::Op kFail{.name = "Fail",
                   .attributes = "how",
                   .shape_rule = like_input,
                   .implementations = {{.name = "picky",
                                        .scratch_bytes =
                                            [](const tp::Call& call) {
                                              tp::require(call.text("how") != "by size",
                                                          "too large");
                                              return 0;
                                            },
                                        .run = fail_to_run}}};

void flip_signs(const tp::Call& call) {
  const auto x = call.input(0).values<tp::Float16>();
  for (std::size_t i = 0; i < x.size(); ++i) {
    call.output(0).values<tp::Float16>()[i] = tp::Float16(static_cast<int>(x[i]) ^ 0x8000);
    call.output(1).values<tp::Float16>()[i] = x[i];
  }
}

}  // namespace

TINFORGE_PLUGIN(kWeigh, kCount, kEcho, kFail,
                {"Race",
                 "",
                 twice_like_input,
                 {racer("slow", 30000, 0), racer("wrong", 0, 0.25F), racer("quick", 1000, 0)}},
                {"Quarrel", "", twice_like_input, {racer("right", 1000, 0), racer("wrong", 0, 1)}},
                {"Signs", "", twice_like_input, {{.name = "halves", .run = flip_signs}}})
