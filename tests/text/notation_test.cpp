#include "text/grammar/notation.h"

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

namespace reprise {
namespace {

// As json.dumps(value, ensure_ascii=False) gives it, which is a template's `tojson`.
TEST(Notation, SpacesJsonAsTemplatesDo) {
  const Json value = Json::parse(R"({"a":[1,-2,0.5,null,"b"],"é\u2028":"\"\n\u0085"})");
  EXPECT_EQ(spacedJson(value), "{\"a\": [1, -2, 0.5, null, \"b\"], \"é\u2028\": \"\\\"\\n\u0085\"}");
}

}  // namespace
}  // namespace reprise
