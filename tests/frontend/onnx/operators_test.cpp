#include "frontend/onnx/import/operators.hpp"

#include <fmt/ranges.h>

#include <cstdlib>
#include <fstream>

#include "frontend/onnx/model_test.hpp"

namespace tinforge::test {
namespace {

std::string operator_tables() {
  std::string text;
  for (const importer::Family& family : importer::families()) {
    text +=
        fmt::format("\n### {}\n\n| Operator | Attributes | Notes |\n|---|---|---|\n", family.title);
    for (const importer::Operator& known : family.operators) {
      text += fmt::format("| {} | {} | {} |\n", known.name,
                          fmt::join(importer::attributes_of(known), ", "), known.limits);
    }
  }
  return text;
}

TEST(Operators, DocumentationListsThemAll) {
  constexpr std::string_view kMarker =
      "<!-- The rest is generated: see the end of \"Checking\". -->\n";
  const auto path = source_file("docs/operators.md");
  const std::string page = read_file(path);
  ASSERT_NE(page.find(kMarker), page.npos);
  const std::string wanted =
      page.substr(0, page.find(kMarker) + kMarker.size()) + operator_tables();
  if (std::getenv("TINFORGE_UPDATE_DOCS") != nullptr) std::ofstream(path) << wanted;
  EXPECT_TRUE(read_file(path) == wanted) << "run this test with TINFORGE_UPDATE_DOCS=1";
}

TEST(Operators, CoverEveryStandardOneWithAllAttributesAndInputs) {
  EXPECT_GE(importer::kNewestOpset, newest_opset());
  std::map<std::string, Schema> missing = standard_schemas();
  std::vector<std::string> gaps;
  for (const importer::Family& family : importer::families()) {
    for (const importer::Operator& known : family.operators) {
      auto entry = missing.extract(std::string(known.name));
      if (!entry) continue;
      Schema& schema = entry.mapped();
      EXPECT_GE(known.most_inputs, schema.most_inputs) << known.name;
      for (const auto name : importer::attributes_of(known))
        schema.attributes.erase(std::string(name));
      schema.attributes.erase("consumed_inputs");
      for (const std::string& name : schema.attributes) gaps.push_back(entry.key() + "." + name);
    }
  }
  for (const auto& [name, schema] : missing) gaps.push_back(name);
  EXPECT_THAT(gaps, testing::UnorderedElementsAre("Constant.value_string", "Constant.value_strings",
                                                  "ImageDecoder", "RegexFullMatch", "StringConcat",
                                                  "StringNormalizer", "StringSplit"));
}

}  // namespace
}  // namespace tinforge::test
