#include "examples/char_model/picture.h"

#include <gmock/gmock.h>

#include <vector>

namespace {

using ::testing::HasSubstr;
using ::testing::Not;

TEST(GatePicture, KeepsTheTextAsTextAndShadesEachUnit) {
  const std::vector<std::string> characters{"<", "&", "\x1B", "é"};
  const std::vector<float> openness{0, 0, 0, 0.25, 0, 0, 0, 0};
  const std::string svg = draw_gate(characters, openness);
  EXPECT_THAT(svg, AllOf(HasSubstr(">&lt;<"), HasSubstr(">&amp;<"), HasSubstr(">é<"),
                         Not(HasSubstr("\x1B"))));
  EXPECT_THAT(svg, HasSubstr(R"(x="12" y="25" width="12" height="3" fill="navy" opacity="0.25")"));
}

}  // namespace
