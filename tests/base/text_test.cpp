#include "base/text.hpp"

#include <gtest/gtest.h>

namespace tinforge {
namespace {

using namespace std::string_literals;

TEST(Text, EveryEncodingWithAMarkGivesTheSameText) {
  const std::string text = "x\u00e9\U0001f600\r\n";
  EXPECT_EQ(decoded_text(text), text);
  EXPECT_EQ(decoded_text("\xef\xbb\xbf" + text), text);
  EXPECT_EQ(decoded_text("\xff\xfex\0\xe9\0\x3d\xd8\0\xde\r\0\n\0"s), text);
  EXPECT_EQ(decoded_text("\xfe\xff\0x\0\xe9\xd8\x3d\xde\0\0\r\0\n"s), text);
}

TEST(Text, ShortFilesAreRead) {
  for (const char* empty : {"", "\xef\xbb\xbf", "\xff\xfe", "\xfe\xff"}) {
    EXPECT_EQ(decoded_text(empty), "");
  }
  for (const char* text : {"v", "v\n", "v\r\n"}) EXPECT_EQ(decoded_text(text), text);
}

TEST(Text, NothingAfterAnOddCharacterIsLost) {
  EXPECT_EQ(decoded_text("// \xe9\nx"), "// \xe9\nx");
  EXPECT_EQ(decoded_text("\xff\xfex\0\0\0y\0"s), "x\0y"s);
  EXPECT_EQ(decoded_text("\xff\xfex\0\0\xdey\0"s), "x\ufffdy");
}

}  // namespace
}  // namespace tinforge
