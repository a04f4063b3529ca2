#include <string>
#include <vector>

#include "support/expect_error.h"
#include "support/repeated.h"
#include "text/grammar/guide.h"
#include "text/tools/call_grammar.h"

// Each input is small, and would take minutes or gigabytes if some of its work went uncounted.
namespace reprise::testing {
namespace {

using GuideType = GuidedDecodingParams::GuideType;

// `item` so many times, with commas between, and with its number for each "@".
std::string listOf(const std::string& item, int count) {
  std::string list;
  for (int number = 0; number < count; ++number) {
    if (number > 0) list += ',';
    for (const char byte : item) list += byte == '@' ? std::to_string(number) : std::string(1, byte);
  }
  return list;
}

auto compiling(std::string guide, GuideType type = GuideType::kJsonSchema) {
  return [guide = std::move(guide), type] { guideGrammar({type, guide}); };
}

auto isRefusedFor(const char* cause) { return failsWith(ErrorKind::kInvalidInput, cause); }

CallGrammar grammarOfTools(const std::string& schema, int count) {
  std::vector<Tool> tools(count, {.parameters = schema});
  for (int number = 0; number < count; ++number) tools[number].name = std::to_string(number);
  return callGrammar(tools, {}, true, genericCallFormat(), {});
}

TEST(GrammarLimits, RefuseALongPatternBeforeFittingItsLength) {
  EXPECT_THAT(compiling(R"({"maxLength": 1, "pattern": ")" + repeated("a", 200'000) + "\"}"),
              isRefusedFor("longer than 2000 characters"));
}

TEST(GrammarLimits, CountWhatEachChoiceRepeats) {
  for (const std::string& keywords : {
           R"("pattern": ")" + repeated("a", 1900) + "\"",
           std::string(R"("format": "date-time")"),
           std::string(R"("type": "integer", "minimum": 1)"),
           R"("properties": {")" + repeated("a", 100'000) + R"(": false})",
           R"("additionalProperties": true, "required": [)" + listOf(R"("@ is the name of a property")", 10) + "]",
       }) {
    EXPECT_THAT(compiling("{" + keywords + R"(, "anyOf": [)" + listOf("{}", 9000) + "]}"), isRefusedFor("too large"))
        << keywords.substr(0, 30);
  }
}

TEST(GrammarLimits, CountWhatAnAllOfRepeats) {
  const std::string properties = R"("properties": {)" + listOf(R"("@": {})", 500) + "}";
  const std::string others = R"({"additionalProperties": {"enum": [)" + listOf("0", 50'000) + "]}}";
  EXPECT_THAT(compiling("{" + properties + R"(, "allOf": [)" + others + "]}"), isRefusedFor("too large"));
  EXPECT_THAT(
      compiling(R"({"enum": [)" + listOf("0", 50'000) + R"(], "allOf": [)" + listOf(R"({"const": 0})", 9000) + "]}"),
      isRefusedFor("too large"));
}

TEST(GrammarLimits, LetAnAllOfNarrowOneKeywordManyTimes) {
  const std::string parts = listOf(R"({"items": {"maxLength": 1@}})", 7000);
  EXPECT_EQ(guideGrammar({GuideType::kJsonSchema, R"({"allOf": [)" + parts + "]}"}).text,
            guideGrammar({GuideType::kJsonSchema, R"({"items": {"maxLength": 10}})"}).text);
}

TEST(GrammarLimits, CountTheSearchForAReference) {
  EXPECT_THAT(compiling(R"({"d": {)" + listOf(R"("@":{})", 10'000) + R"(}, "anyOf": [)" +
                        listOf(R"({"$ref":"#/d/9999"})", 7000) + "]}"),
              isRefusedFor("too large"));
}

TEST(GrammarLimits, AreSharedByTheGrammarsOfAStructuralTag) {
  const auto tagOf = [](int count) {
    const std::string grammar = R"({"grammar": "root ::= ([a]{128}){128}"})";
    return compiling(R"({"type": "sequence", "elements": [)" + listOf(grammar, count) + "]}",
                     GuideType::kStructuralTag);
  };
  EXPECT_NO_THROW(tagOf(3)());
  EXPECT_THAT(tagOf(4), isRefusedFor("50000 elements"));
}

TEST(GrammarLimits, AreSharedByTheToolsWhoseLastAreLeftFree) {
  const std::string costly =
      R"({"pattern": "(?<)" + repeated("a", 1000) + R"(>b)x", "anyOf": [)" + listOf("{}", 300) + "]}";
  const CallGrammar grammar = grammarOfTools(R"({"properties": {"a": )" + costly + "}}", 512);
  EXPECT_EQ(grammar.tools.at("0").at("a"), kStringType);
  EXPECT_TRUE(grammar.tools.at("511").empty());
}

TEST(GrammarLimits, HoldAllOfTheMostToolsToTheirSchemas) {
  const std::string property = R"("p@": {"type": "array", "items": {"type": "integer", "minimum": 0}})";
  const CallGrammar grammar = grammarOfTools(R"({"properties": {)" + listOf(property, 3) + "}}", 512);
  EXPECT_EQ(grammar.tools.at("511").at("p2"), kArrayType);
}

TEST(GrammarLimits, RefuseALongGrammarWhileItIsWritten) {
  const std::string schema = R"({"properties": {")" + repeated("a", 100'000) + R"(": {}}, "anyOf": [)" +
                             listOf(R"({"required": ["@"]})", 30) + "]}";
  EXPECT_THAT([&] { grammarOfTools(schema, 1); }, isRefusedFor("more than 2 MiB"));
}

}  // namespace
}  // namespace reprise::testing
