// Sentence embeddings from the published safetensors of all-MiniLM-L6-v2, with no ONNX step:
//
//   hf download sentence-transformers/all-MiniLM-L6-v2 model.safetensors vocab.txt --local-dir m
//   minilm m "A cat sits on the mat." "A kitten is resting on a rug."
//
// It prints a line for each sentence: its cosine with the first, then its embedding.
#include <cctype>
#include <fstream>
#include <iostream>
#include <numeric>
#include <tinforge/tinforge.hpp>

using tinforge::DataType;
using tinforge::GraphValue;
using Vocabulary = std::map<std::string, std::int64_t>;

constexpr int kLayers = 6;
constexpr int kHeads = 12;

void define_minilm(tinforge::GraphBuilder& g) {
  const tinforge::GraphWeights w = g.weights();
  const auto linear = [&](const GraphValue& x, const std::string& name) {
    return g.matmul(x, w[name + ".weight"].transpose()) + w[name + ".bias"];
  };
  const auto norm = [&](const GraphValue& x, const std::string& name) {
    return g.layer_norm(x, w[name + ".LayerNorm.weight"], w[name + ".LayerNorm.bias"], 1e-12);
  };
  const GraphValue ids = g.input("ids", DataType::int64, {"batch", "length"});
  GraphValue x = g.gather(w["embeddings.word_embeddings.weight"], ids) +
                 w["embeddings.position_embeddings.weight"].slice(0, 0, "length") +
                 w["embeddings.token_type_embeddings.weight"].slice(0, 0, 1);
  x = norm(x, "embeddings");
  for (int layer = 0; layer < kLayers; ++layer) {
    const std::string at = "encoder.layer." + std::to_string(layer) + ".";
    const auto heads = [&](const std::string& name) {
      return linear(x, at + "attention.self." + name).reshape({"batch", "length", kHeads, -1});
    };
    const GraphValue mixed = g.attention(heads("query"), heads("key"), heads("value"));
    x = norm(x + linear(mixed.reshape(x.shape()), at + "attention.output.dense"),
             at + "attention.output");
    const GraphValue wide = g.gelu(linear(x, at + "intermediate.dense"));
    x = norm(x + linear(wide, at + "output.dense"), at + "output");
  }
  const GraphValue pooled = g.mean(x, {1});
  g.output("embedding", pooled / g.sqrt(g.sum(pooled * pooled, {1}, true)));
}

// WordPiece, for text in ASCII: each word becomes the longest pieces that the vocabulary has.
std::vector<std::int64_t> tokenize(const std::string& text, const Vocabulary& vocabulary) {
  std::vector<std::int64_t> ids{vocabulary.at("[CLS]")};
  std::string word;
  const auto end_word = [&] {
    for (std::string prefix; !word.empty(); prefix = "##") {
      std::size_t length = word.size();
      while (length > 1 && !vocabulary.contains(prefix + word.substr(0, length))) --length;
      const auto piece = vocabulary.find(prefix + word.substr(0, length));
      ids.push_back(piece == vocabulary.end() ? vocabulary.at("[UNK]") : piece->second);
      word.erase(0, length);
    }
  };
  for (const unsigned char letter : text + " ") {
    if (std::isalnum(letter) == 0) end_word();
    if (std::isspace(letter) == 0) word += static_cast<char>(std::tolower(letter));
    if (std::isalnum(letter) == 0) end_word();
  }
  ids.push_back(vocabulary.at("[SEP]"));
  return ids;
}

int main(int count, char** arguments) try {
  if (count < 3) throw std::runtime_error("usage: minilm FOLDER SENTENCE...");
  const std::string folder = arguments[1];
  const tinforge::Engine engine =
      tinforge::open_engine(define_minilm, {.weights = {folder + "/model.safetensors"}});
  tinforge::Context context = engine.create_context();

  Vocabulary vocabulary;
  std::ifstream lines(folder + "/vocab.txt");
  if (!lines) throw std::runtime_error("cannot read " + folder + "/vocab.txt");
  for (std::string line; std::getline(lines, line);) vocabulary.emplace(line, vocabulary.size());

  tinforge::Tensor first;
  for (int i = 2; i < count; ++i) {
    std::vector<std::int64_t> ids = tokenize(arguments[i], vocabulary);
    const tinforge::Tensor input(DataType::int64, {1, std::ssize(ids)}, ids.data());
    const tinforge::Tensor embedding = context.run({{"ids", input}}).at("embedding");
    if (i == 2) first = embedding;
    const std::span<const float> values = embedding.values<float>();
    std::cout << std::inner_product(values.begin(), values.end(), first.values<float>().begin(),
                                    0.0);
    for (const float value : values) std::cout << ' ' << value;
    std::cout << '\n';
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
