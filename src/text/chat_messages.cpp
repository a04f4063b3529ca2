#include "text/chat_messages.h"

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>
#include <string>

#include "base/error.h"
#include "base/utf8.h"

namespace reprise {
namespace {

using jinja::Entries;
using jinja::Items;
using jinja::Origin;
using jinja::Text;
using jinja::Value;

// A template finds a name by linear search.
constexpr size_t kMaxVariables = 1'000;

// Some templates build a control token from the role, as '<|' + role + '|>'. Only these names may do so.
constexpr std::array<std::string_view, 8> kKnownRoles{"system", "developer", "user",    "assistant",
                                                      "tool",   "function",  "ipython", "observation"};

Value usersText(std::string_view text) { return Text(sanitizeUtf8(text), Origin::kRequest); }

Value convert(const Json& json, int depth = 0) {
  if (depth > kMaxJsonDepth) fail(ErrorKind::kCapacity, "the request nests more than {} levels deep.", kMaxJsonDepth);
  if (json.is_string()) return usersText(json.get_ref<const std::string&>());
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number()) {
    const bool isHuge = json.is_number_unsigned() && json.get<uint64_t>() > std::numeric_limits<int64_t>::max();
    return json.is_number_float() || isHuge ? Value(json.get<double>()) : Value(json.get<int64_t>());
  }
  if (json.is_array()) {
    Items items;
    for (const Json& item : json) items.push_back(convert(item, depth + 1));
    return items;
  }
  if (!json.is_object()) return nullptr;
  Entries entries;
  for (const auto& [key, value] : json.items()) entries.emplace_back(usersText(key), convert(value, depth + 1));
  return entries;
}

// The string under this key of an object, or null.
const std::string* findString(const Json& object, const char* key) {
  const auto entry = object.find(key);
  return entry != object.end() ? entry->get_ptr<const std::string*>() : nullptr;
}

const std::string& textOfPart(const Json& part, size_t index) {
  const std::string* type = findString(part, "type");
  if (type != nullptr && *type != "text") {
    fail(ErrorKind::kUnsupported, "messages[{}] has a part of type '{}'. Only text is supported.", index,
         printable(*type));
  }
  const std::string* text = findString(part, "text");
  if (type == nullptr || text == nullptr) {
    fail(ErrorKind::kInvalidInput,
         R"(messages[{}]: each part of the content must be {{"type": "text", "text": "..."}}.)", index);
  }
  return *text;
}

// The token counts as the template's own text. A clip leaves nothing, for only a template can say where it goes.
Text joinParts(const Json& parts, std::string_view imageToken, size_t index) {
  Text text;
  for (const Json& part : parts) {
    if (part.contains("type") && part["type"] == "image") {
      text.append(imageToken);
    } else if (!part.contains("type") || part["type"] != "audio") {
      text.append(sanitizeUtf8(textOfPart(part, index)), Origin::kRequest);
    }
  }
  return text;
}

Value convertContent(const Json& content, ContentForm form, std::string_view imageToken, size_t index) {
  if (content.is_string() && form == ContentForm::kParts) {
    return convert(Json::array({{{"type", "text"}, {"text", content}}}));
  }
  if (content.is_string()) return convert(content);
  const bool hasImages = !imageToken.empty() && content.is_array() && !isOnlyText(content);
  const Value joined =
      hasImages ? Value(joinParts(content, imageToken, index)) : usersText(contentText(content, index));
  return form == ContentForm::kString ? joined : convert(content);
}

Value withWrittenCalls(const Json& content, const Json& pieces, size_t index) {
  Text text(contentText(content, index), Origin::kRequest);
  text.append(pieces.at(0).get<std::string>());
  text.append(sanitizeUtf8(pieces.at(1).get<std::string>()), Origin::kRequest);
  text.append(pieces.at(2).get<std::string>());
  return text;
}

ContentForm formOf(std::string_view role, const ContentForms& forms) {
  const auto* known = std::ranges::find(kContentRoles, role == "developer" ? "system" : role);
  return forms[known != kContentRoles.end() ? static_cast<size_t>(known - kContentRoles.begin()) : 0];
}

void aliasReasoning(Entries& fields) {
  for (const std::string_view name : {"reasoning_content", "thinking", "reasoning"}) {
    const Value* found = jinja::findNamedEntry(fields, name);
    if (found == nullptr) continue;
    const Value reasoning = *found;
    const Value thinking = Text("thinking");
    const Value* given = jinja::findEntry(fields, thinking);
    const Value thought = given != nullptr ? *given : reasoning;
    std::erase_if(fields, [&](const auto& field) { return jinja::equal(field.first, thinking); });
    fields.emplace(fields.begin(), thinking, thought);
    return jinja::setEntry(fields, Text("reasoning_content"), reasoning);
  }
}

Value convertMessage(const Json& message, const ContentForms& forms, std::string_view imageToken, size_t index) {
  const std::string* role = findString(message, "role");
  if (role == nullptr) fail(ErrorKind::kInvalidInput, "messages[{}] must be an object whose role is a string.", index);
  Entries fields;
  for (const auto& [key, value] : message.items()) {
    if (value.is_null() || key == kWrittenCalls) continue;
    const bool isStructuredResult = *role == "tool" && value.is_object();
    if (key == "role" && std::ranges::find(kKnownRoles, *role) != kKnownRoles.end()) {
      fields.emplace_back(usersText(key), Text(*role));
    } else if (key == "content" && message.contains(kWrittenCalls)) {
      fields.emplace_back(usersText(key), withWrittenCalls(value, message[kWrittenCalls], index));
    } else if (key == "content" && !isStructuredResult) {
      fields.emplace_back(usersText(key), convertContent(value, formOf(*role, forms), imageToken, index));
    } else {
      fields.emplace_back(usersText(key), convert(value));
    }
  }
  aliasReasoning(fields);
  return fields;
}

}  // namespace

Json makeMessage(std::string_view role, std::string_view content) { return {{"role", role}, {"content", content}}; }

bool isOnlyText(const Json& content) {
  const auto isText = [](const Json& part) { return part.contains("type") && part["type"] == "text"; };
  return content.is_string() || std::all_of(content.begin(), content.end(), isText);
}

std::string contentText(const Json& content, size_t index) {
  if (content.is_string()) return sanitizeUtf8(content.get_ref<const std::string&>());
  if (!content.is_array()) {
    fail(ErrorKind::kInvalidInput, "messages[{}]: the content must be a string or a list of parts.", index);
  }
  std::string joined;
  for (const Json& part : content) joined += textOfPart(part, index);
  return sanitizeUtf8(joined);
}

Value convertMessages(const Json& messages, const ContentForms& forms, std::string_view imageToken) {
  if (!messages.is_array() || messages.empty()) {
    fail(ErrorKind::kInvalidInput, "messages must be a list of at least one message.");
  }
  Items converted;
  for (const Json& message : messages)
    converted.push_back(convertMessage(message, forms, imageToken, converted.size()));
  return converted;
}

Value convertTools(const Json* tools) {
  if (tools == nullptr || tools->is_null()) return nullptr;
  if (!tools->is_array() ||
      !std::all_of(tools->begin(), tools->end(), [](const Json& tool) { return tool.is_object(); })) {
    fail(ErrorKind::kInvalidInput, "tools must be a list of objects.");
  }
  return convert(*tools);
}

Entries convertVariables(const Json* variables) {
  if (variables == nullptr || variables->is_null()) return {};
  if (!variables->is_object()) fail(ErrorKind::kInvalidInput, "a chat template's variables must be an object.");
  if (variables->size() > kMaxVariables) {
    fail(ErrorKind::kInvalidInput, "the chat template is given more than {} variables. Send fewer.", kMaxVariables);
  }
  return convert(*variables).entries();
}

}  // namespace reprise
