#include <cstdlib>
#include <fstream>

#include "frontend/onnx/model_test.hpp"

namespace tinforge::test {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t kCount = 1000;

std::string weight_bytes() {
  const std::vector<float> values(kCount, 1.5F);
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)};
}

std::vector<double> weight_of(const OnnxModel& model) {
  return numbers(OnnxRunner(model, open_backend("reference")).run({floats({1}, {0})})[0]);
}

class Load : public testing::Test {
 protected:
  void SetUp() override {
    std::string name = fs::temp_directory_path() / "tinforge-XXXXXX";
    folder = mkdtemp(name.data());
  }
  void TearDown() override { fs::remove_all(folder); }

  fs::path write(const std::string& name, const std::string& bytes) const {
    fs::create_directories((folder / name).parent_path());
    std::ofstream(folder / name, std::ios::binary) << bytes;
    return folder / name;
  }
  auto loading(const std::string& bytes) const {
    return [path = write("model/m.onnx", bytes)] { load_onnx(path); };
  }
  auto loading_external(const std::map<std::string, std::string>& entries) const {
    return loading(model_with_weight(kCount, "", entries));
  }

  fs::path folder;
  const std::vector<double> expected = std::vector<double>(kCount, 1.5);
};

TEST_F(Load, KeepsLargeWeightsOutOfTheStructure) {
  const std::string bytes = model_with_weight(kCount, weight_bytes());
  for (const OnnxModel& model : {load_onnx(write("m.onnx", bytes)), parse_onnx(bytes)}) {
    ASSERT_EQ(model.weights.size(), 1);
    EXPECT_EQ(model.weights[0].name, "w");
    EXPECT_LT(model.structure.size(), 200);
    EXPECT_EQ(weight_of(model), expected);
  }
}

TEST_F(Load, ReadsExternalDataAtAnyOffset) {
  write("data/w.bin", "abc" + weight_bytes() + "more");
  const auto path = write(
      "m.onnx", model_with_weight(kCount, "", {{"location", "./data/w.bin"}, {"offset", "3"}}));
  EXPECT_EQ(weight_of(load_onnx(path)), expected);
}

TEST_F(Load, FollowsTheLinksOfADownloadCache) {
  write("blobs/1", model_with_weight(kCount, "", {{"location", "m.onnx_data"}}));
  write("blobs/2", weight_bytes());
  fs::create_directories(folder / "snapshots/main");
  fs::create_symlink("../../blobs/1", folder / "snapshots/main/m.onnx");
  fs::create_symlink("../../blobs/2", folder / "snapshots/main/m.onnx_data");
  EXPECT_EQ(weight_of(load_onnx(folder / "snapshots/main/m.onnx")), expected);
}

TEST_F(Load, RefusesExternalDataOutsideTheFolder) {
  const std::string outside = write("outside.bin", weight_bytes());
  fs::create_directories(folder / "model");
  fs::create_symlink(outside, folder / "model/link.bin");
  for (const char* location :
       {"../outside.bin", "a/../../outside.bin", outside.c_str(), "link.bin"}) {
    EXPECT_THAT(loading_external({{"location", location}}),
                throws<FileError>("leaves the folder", location));
  }
}

TEST_F(Load, NamesWhatIsWrongWithExternalData) {
  write("model/short.bin", "1234");
  write("model/pointer.bin", "version https://git-lfs.github.com/spec/v1\n");
  EXPECT_THAT(loading_external({{"location", "w.bin"}}), throws<FileError>("missing", "w.bin"));
  EXPECT_THAT(loading_external({{"location", "pointer.bin"}}), throws<FileError>("Git LFS"));
  EXPECT_THAT(loading_external({{"offset", "0"}}), throws<FileError>("does not name"));
  EXPECT_THAT(loading_external({{"location", "short.bin"}, {"length", "4000"}}),
              throws<FileError>("truncated", "short.bin"));
  EXPECT_THAT(loading_external({{"location", "short.bin"}, {"offset", "-1"}}),
              throws<FileError>("not a number"));
  EXPECT_THAT([] { parse_onnx(model_with_weight(1, "", {{"location", "w.bin"}})); },
              throws<FileError>("from its file"));
}

TEST_F(Load, NamesWhatIsWrongWithTheFile) {
  EXPECT_THAT([&] { load_onnx(folder / "absent.onnx"); },
              throws<FileError>("absent.onnx", "No such"));
  EXPECT_THAT([&] { load_onnx(folder); }, throws<FileError>("folder"));
  EXPECT_THAT(loading(""), throws<FileError>("m.onnx", "empty"));
  EXPECT_THAT(loading("version https://git-lfs.github.com/spec/v1\n"),
              throws<FileError>("Git LFS"));
  for (const char* other : {"<!DOCTYPE html>", "PK\3\4 and so on", "{\"a\": 1}"}) {
    EXPECT_THAT(loading(other), throws<FileError>("not an ONNX model"));
  }
}

TEST_F(Load, NoticesACutAnywhere) {
  const std::string bytes = model_with_weight(4, std::string(16, 'x'));
  for (std::size_t size = 1; size < bytes.size(); ++size) {
    EXPECT_THAT(loading(bytes.substr(0, size)), throws<FileError>("truncated")) << size;
  }
}

}  // namespace
}  // namespace tinforge::test
