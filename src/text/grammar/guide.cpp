#include "text/grammar/guide.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/utf8.h"
#include "text/grammar/ebnf.h"
#include "text/grammar/pattern.h"
#include "text/grammar/schema_grammar.h"

namespace reprise {
namespace {

constexpr size_t kMaxGuideBytes = size_t{256} << 10;
constexpr size_t kMaxChoices = 5'000;
// XGrammar looks for a tag's triggers and ends with an automaton of a state for each of their bytes.
constexpr size_t kMaxTagBytes = 16 << 10;

std::string fromSchema(const Json& schema, Ebnf& ebnf, SchemaWork& work) {
  const std::string root = schemaGrammar(schema, ebnf, work);
  return ebnf.finish(root);
}

std::string fromRegex(std::string_view pattern, Ebnf& ebnf) {
  const std::string root = ebnf.regex(translatePattern(pattern));
  return ebnf.finish(root);
}

std::string fromChoices(const Json& choices) {
  const auto isString = [](const Json& choice) { return choice.is_string(); };
  if (!choices.is_array() || choices.empty() || choices.size() > kMaxChoices ||
      !std::all_of(choices.begin(), choices.end(), isString)) {
    fail(ErrorKind::kInvalidInput, "the guide's choices must be a list of 1 to {} strings.", kMaxChoices);
  }
  Ebnf ebnf;
  std::vector<std::string> literals;
  for (const Json& choice : choices) literals.push_back(ebnf.literal(choice.get<std::string>()));
  const std::string root = ebnf.anyOf(literals);
  return ebnf.finish(root);
}

// Gives the tag's schemas and patterns the same checks and grammars as guides of their own.
class TagRewriter {
 public:
  void rewrite(Json& node, int depth = 0) {
    if (node.is_string()) ownBytes_ += node.get_ref<const std::string&>().size();
    if (depth > kMaxGuideDepth || ownBytes_ > kMaxTagBytes) {
      fail(ErrorKind::kInvalidInput,
           "the structural tag nests more than {} levels deep, or its strings pass {} KiB. Simplify it.",
           kMaxGuideDepth, kMaxTagBytes >> 10);
    }
    if (node.is_object() && rewriteLeaf(node)) return;
    if (!node.is_structured()) return;
    for (Json& part : node) rewrite(part, depth + 1);
  }

 private:
  static Json asGrammar(const std::string& ebnf) { return {{"type", "grammar"}, {"grammar", ebnf}}; }

  bool rewriteLeaf(Json& node) {
    // XGrammar would guess the type of a format without one, and so pass these checks by.
    for (const char* key : {"json_schema", "pattern", "grammar"}) {
      if (node.contains(key)) node.emplace("type", std::string_view(key) == "pattern" ? "regex" : key);
    }
    const std::string type = node.value("type", "");
    if (type.find("token") != std::string::npos || type == "qwen_xml_parameter" ||
        node.value("style", "json") != "json") {
      fail(ErrorKind::kUnsupported,
           "the structural tag uses \"{}\", which is not supported. Use text and JSON formats.",
           printable(node.value("style", type)));
    }
    if (type == "repeat" && std::max(node.value("min", 0.0), node.value("max", 0.0)) > kMaxRepeats) {
      fail(ErrorKind::kInvalidInput, "the structural tag repeats more than {} times. Use \"star\".", kMaxRepeats);
    }
    if (type == "json_schema") {
      node = asGrammar(fromSchema(node.at("json_schema"), ebnf_, work_));
    } else if (type == "regex") {
      node = asGrammar(fromRegex(node.at("pattern").get<std::string>(), ebnf_));
    } else if (type == "grammar") {
      checker_.check(node.at("grammar").get<std::string>());
    } else {
      return false;
    }
    return true;
  }

  Ebnf ebnf_;
  SchemaWork work_;
  EbnfChecker checker_;
  size_t ownBytes_ = 0;
};

// The older form has only `structures` and `triggers`.
Json inNewerForm(const Json& tag) {
  if (!tag.contains("structures")) return {{"type", "structural_tag"}, {"format", tag.value("format", tag)}};
  Json tags = Json::array();
  for (const Json& structure : tag["structures"]) {
    const Json content = {{"type", "json_schema"}, {"json_schema", structure.at("schema")}};
    tags.push_back(
        {{"type", "tag"}, {"begin", structure.at("begin")}, {"content", content}, {"end", structure.at("end")}});
  }
  return inNewerForm({{"type", "triggered_tags"}, {"triggers", tag.at("triggers")}, {"tags", tags}});
}

std::string fromStructuralTag(const Json& given) {
  try {
    Json tag = inNewerForm(given);
    TagRewriter().rewrite(tag);
    return tag.dump();
  } catch (const Json::exception& error) {
    fail(ErrorKind::kInvalidInput, "the structural tag is malformed: {}.", error.what());
  }
}

}  // namespace

GrammarSource guideGrammar(const GuidedDecodingParams& guide) {
  using Type = GuidedDecodingParams::GuideType;
  if (guide.guide.size() > kMaxGuideBytes) {
    fail(ErrorKind::kInvalidInput, "the guide has {} bytes, but the limit is {} KiB. Shorten it.", guide.guide.size(),
         kMaxGuideBytes >> 10);
  }
  const std::string text = sanitizeUtf8(guide.guide);
  Ebnf ebnf;
  SchemaWork work;
  switch (guide.type) {
    case Type::kJsonObject:
      return {fromSchema({{"type", "object"}}, ebnf, work)};
    case Type::kJsonSchema:
      return {fromSchema(parseJson(text, "the guide's schema"), ebnf, work)};
    case Type::kRegex:
      return {fromRegex(text, ebnf)};
    case Type::kChoice:
      return {fromChoices(parseJson(text, "the guide's choices"))};
    case Type::kStructuralTag:
      return {fromStructuralTag(parseJson(text, "the structural tag")), true};
    case Type::kEbnf:
      break;
  }
  EbnfChecker().check(text);
  return {text};
}

}  // namespace reprise
