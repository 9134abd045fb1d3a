// TfIdfVectorizer on integers. Every n-gram of a row is compared with every one in the pool.
#include <algorithm>

#include "base/convert.hpp"
#include "frontend/formulas.hpp"
#include "frontend/onnx/import/operators.hpp"

namespace tinforge::importer {
namespace {

constexpr std::int64_t kLongestGram = 64;

// How often each of `grams` [gram, length] is in each row of `x`, with up to `skips` items left
// out between its own. The result is [gram, row].
Expr count_grams(Expr x, Expr grams, std::int64_t skips) {
  Region& region = x.region();
  const std::int64_t length = grams.dim(1).value();
  const Dim& width = x.dim(1);
  const Expr step = region.positions(length == 1 ? 1 : min(width, Dim(skips) + 1), 0, 2) + 1;
  const Expr start = region.positions(width, 1, 2);
  Expr matches = start + step * (length - 1) < width;
  for (std::int64_t i = 0; i < length; ++i) {
    const Expr items = x.take(1, minimum(start + step * i, width - 1));
    matches = matches & equal(items, grams.at(1, i).along(0, 4));
  }
  return matches.cast(DataType::float32).sum({2, 3}).reshape({grams.dim(0), x.dim(0)});
}

Items tf_idf_vectorizer(Call& n) {
  if (!n.texts("pool_strings").empty()) fail<UnsupportedError>("strings are not supported");
  if (n[0].rank() > 2) fail<ModelError>("the input must have one or two axes");
  Region& region = n.region();
  const Expr x = n[0].cast(DataType::int64).with_rank(2);
  const auto vector_of = [&](const Ints& values) {
    return region.tensor(integer_tensor(DataType::int64, {std::ssize(values)}, values));
  };
  const Expr pool = vector_of(n.integers("pool_int64s"));
  const Ints columns = n.integers("ngram_indexes");
  if (columns.empty() || std::ranges::min(columns) < 0)
    fail<ModelError>("ngram_indexes must hold positions");
  const std::int64_t skips = n.integer("max_skip_count");
  if (skips < 0) fail<ModelError>("max_skip_count cannot be negative");
  Ints starts = n.integers("ngram_counts");
  starts.push_back(pool.dim(0).value());

  Exprs parts{region.zeros(DataType::float32, {0, x.dim(0)})};
  for (std::int64_t length = 1; length < std::ssize(starts); ++length) {
    const Expr items = pool.slice(0, starts[length - 1], Dim(starts[length]) - starts[length - 1]);
    const Expr grams = items.split_axis(0, {floor_div(items.dim(0), length), length});
    if (grams.dim(0) == 0) continue;
    if (length > kLongestGram)
      fail<UnsupportedError>("an n-gram may have at most {} items", kLongestGram);
    const bool is_counted =
        length >= n.positive("min_gram_length") && length <= n.positive("max_gram_length");
    parts.push_back(is_counted ? count_grams(x, grams, skips)
                               : region.zeros(DataType::float32, {grams.dim(0), x.dim(0)}));
  }

  const Expr counts = concat(parts, 0);
  const Expr zeros =
      region.zeros(DataType::float32, {Dim(std::ranges::max(columns)) + 1, x.dim(0)});
  const auto by_column = [&](Expr by_gram) {
    return scatter_rows(zeros, vector_of(columns).of_shape({counts.dim(0)}), by_gram,
                        ReduceKind::sum)
        .transpose({1, 0});
  };
  const std::string_view mode = n.choice("mode", {"TF", "IDF", "TFIDF"});
  std::vector<double> weights = n.reals("weights");
  if (mode == "TF" || weights.empty()) weights = {1};
  Expr y = by_column(
      counts * region.tensor(float_tensor(DataType::float32, {std::ssize(weights), 1}, weights)));
  if (mode == "IDF") y = y / maximum(by_column(counts), 1);
  return {n[0].rank() == 2 ? y : y.squeeze(0)};
}

}  // namespace

Operators ngram_operators() {
  return {
      {"TfIdfVectorizer", 1, tf_idf_vectorizer,
       "max_gram_length max_skip_count min_gram_length mode ngram_counts ngram_indexes pool_int64s "
       "pool_strings weights",
       "On integers, with n-grams of up to 64."},
  };
}

}  // namespace tinforge::importer
