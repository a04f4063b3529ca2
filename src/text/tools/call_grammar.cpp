#include "text/tools/call_grammar.h"

#include <algorithm>
#include <cctype>
#include <nlohmann/json.hpp>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/utf8.h"
#include "text/grammar/ebnf.h"
#include "text/grammar/pattern.h"
#include "text/grammar/schema_grammar.h"

namespace reprise {
namespace {

constexpr size_t kMaxTools = 512;
constexpr size_t kMaxNameBytes = 256;
constexpr size_t kMaxSchemaBytes = size_t{1} << 20;

// Any other could end the name in one of the formats.
bool isNameByte(uint8_t byte) {
  return byte >= 0x80 || std::isalnum(byte) != 0 ||
         std::string_view("_-.:/@$ ").find(static_cast<char>(byte)) != std::string_view::npos;
}

std::string piece(std::string_view text, Ebnf& ebnf) {
  const size_t begin = text.find(kIdCharacter);
  if (begin == std::string_view::npos) return ebnf.literal(text);
  const size_t end = text.rfind(kIdCharacter) + 1;
  return fmt::format("{} [0-9A-Za-z]{{{}}} {}", ebnf.literal(text.substr(0, begin)), end - begin,
                     ebnf.literal(text.substr(end)));
}

// Any text that does not start with `start`, which is ASCII.
std::string notStartingWith(std::string_view start, Ebnf& ebnf) {
  const std::u32string characters(start.begin(), start.end());
  std::string leaving;
  std::string ending;
  for (size_t at = 0; at < characters.size(); ++at) {
    const std::string literal = literalPattern(characters.substr(0, at), {});
    leaving += (at == 0 ? "" : "|") + literal + anyCharacter({}, characters.substr(at, 1));
    if (at > 0) ending += "|" + literal;
  }
  return ebnf.regex(fmt::format("(({}){}*{}){{0,1}}", leaving, anyCharacter({}), ending));
}

// What may follow the last call, although it could also begin another.
std::string falseStart(const CallFormat& format, Ebnf& ebnf) {
  // Some templates end each call with the line break that others put between them.
  size_t longest = format.beforeNextName.starts_with('\n') ? 1 : 0;
  if (format.untrained) longest += format.trigger.size() - 1;
  std::vector<std::string> starts;
  for (size_t length = 0; length <= longest; ++length) {
    starts.push_back(ebnf.literal(format.beforeNextName.substr(0, length)));
  }
  return ebnf.anyOf(starts);
}

// Text, and then perhaps the trigger and `rest`.
std::string textThen(const std::string& rest, const CallFormat& format, Ebnf& ebnf) {
  const std::string calls = ebnf.literal(format.trigger) + " " + rest;
  if (format.onlyAtStart) return notStartingWith(format.trigger, ebnf) + (rest.empty() ? "" : " | " + calls);
  if (rest.empty()) return ebnf.textWithout(format.trigger);
  if (Markers::isMarker(format.trigger.front()))
    return fmt::format("{} ({})?", ebnf.textWithout(format.trigger), calls);
  return fmt::format("TagDispatch(({}, {}), loop_after_dispatch=false)", ebnf.literal(format.trigger), rest);
}

}  // namespace

void checkTools(std::span<const Tool> tools, const ToolChoice& choice) {
  std::set<std::string_view> names;
  size_t schemaBytes = 0;
  for (const Tool& tool : tools) {
    if (tool.name.empty() || tool.name.size() > kMaxNameBytes || !std::ranges::all_of(tool.name, isNameByte) ||
        validUtf8Prefix(tool.name) < tool.name.size()) {
      fail(ErrorKind::kInvalidInput, "a tool is named \"{}\". Use 1 to {} letters, digits, spaces and _-.:/@$.",
           printable(tool.name), kMaxNameBytes);
    }
    if (!names.insert(tool.name).second) {
      fail(ErrorKind::kInvalidInput, "two tools are named \"{}\". Rename one.", printable(tool.name));
    }
    schemaBytes += tool.parameters.size();
  }
  if (tools.size() > kMaxTools || schemaBytes > kMaxSchemaBytes) {
    fail(ErrorKind::kInvalidInput, "the request has more than {} tools or {} MiB of their schemas. Send fewer.",
         kMaxTools, kMaxSchemaBytes >> 20);
  }
  if (!choice.name.empty() && !names.contains(choice.name)) {
    fail(ErrorKind::kInvalidInput, "tool_choice names \"{}\", which is not among the tools. Add it to them.",
         printable(choice.name));
  }
  if (choice.mode == ToolChoice::Mode::kRequired && tools.empty()) {
    fail(ErrorKind::kInvalidInput, "tool_choice requires a call, but the request has no tools. Add some.");
  }
}

Json parametersOf(const Tool& tool) {
  const std::string source = fmt::format("the parameters of the tool \"{}\"", printable(tool.name));
  Json schema = tool.parameters.empty() ? Json() : parseJson(tool.parameters, source);
  if (!schema.is_object() && !schema.is_null()) fail(ErrorKind::kInvalidInput, "{} must be a JSON schema.", source);
  if (schema.empty()) return {{"type", "object"}, {"properties", Json::object()}};
  return schema;
}

CallGrammar callGrammar(std::span<const Tool> tools, const ToolChoice& choice, bool withText, const CallFormat& format,
                        const Markers& markers) {
  Ebnf ebnf(markers);
  SchemaWork work;
  CallGrammar grammar;
  std::vector<std::string> calls;
  for (const Tool& tool : tools) {
    if (choice.name.empty() ? choice.mode == ToolChoice::Mode::kNone : tool.name != choice.name) continue;
    const std::string arguments = argumentsGrammar(parametersOf(tool), format, ebnf, work, grammar.tools[tool.name]);
    calls.push_back(piece(tool.name + format.afterName, ebnf) + " " + arguments);
  }
  std::string rest;
  if (!calls.empty()) {
    const std::string call = ebnf.rule(ebnf.anyOf(calls) + " " + piece(format.afterArguments, ebnf));
    rest = ebnf.literal(format.beforeName) + " " + call;
    if (choice.parallel && choice.name.empty() && !format.beforeNextName.empty()) {
      rest += fmt::format(" ({} {})*", ebnf.literal(format.beforeNextName), call);
      rest += " " + falseStart(format, ebnf);
    }
    rest = ebnf.rule(rest + " " + ebnf.literal(format.close));
  }
  const std::string root = withText ? textThen(rest, format, ebnf) : ebnf.literal(format.trigger) + " " + rest;
  grammar.source.text = ebnf.finish(root);
  return grammar;
}

}  // namespace reprise
