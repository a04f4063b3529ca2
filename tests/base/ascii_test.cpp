#include "base/ascii.h"

#include <gtest/gtest.h>

namespace reprise {
namespace {

// As Python's urllib.parse.unquote has them.
TEST(PercentDecoded, LeavesWhatIsNoEscape) {
  EXPECT_EQ(percentDecoded("a%20b%2F%c3%a9"), "a b/é");
  EXPECT_EQ(percentDecoded("a%zzb%4z%-1%%41%4"), "a%zzb%4z%-1%A%4");
}

}  // namespace
}  // namespace reprise
