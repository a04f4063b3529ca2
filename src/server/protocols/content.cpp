#include "server/protocols/content.h"

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "api/generator.h"
#include "api/prompt_limits.h"
#include "base/error.h"
#include "base/utf8.h"
#include "engine/speech/transcriber.h"
#include "server/protocols/base64.h"

namespace reprise::server {
namespace {

std::string bytesOf(std::string_view base64, const JsonField& field) {
  std::optional<std::string> bytes = decodeBase64(base64);
  if (!bytes) fail(ErrorKind::kInvalidInput, "{} is not base64. Encode the file's bytes.", field.path());
  if (bytes->empty()) fail(ErrorKind::kInvalidInput, "{} holds no data. Send the file's bytes.", field.path());
  return std::move(*bytes);
}

[[noreturn]] void refuseReference(const JsonField& field) {
  fail(ErrorKind::kUnsupported,
       "{} does not hold the file itself, and the server fetches no URL and reads no path. Send the bytes in base64, "
       "or as a URL such as data:image/png;base64,iVBOR...",
       field.path());
}

// The media type that a client states is ignored, since a file is known by its bytes.
std::string readData(const JsonField& field, bool mustBeUrl) {
  constexpr std::string_view kMark = ";base64,";
  const auto text = field.as<std::string>();
  if (!text.starts_with("data:")) {
    if (mustBeUrl || text.find("://") != std::string::npos) refuseReference(field);
    return bytesOf(text, field);
  }
  const size_t mark = text.find(kMark);
  if (mark == std::string::npos) fail(ErrorKind::kInvalidInput, "{} lacks \"{}\". Send base64.", field.path(), kMark);
  return bytesOf(std::string_view(text).substr(mark + kMark.size()), field);
}

std::string readUrl(const JsonField& field) { return readData(field.isObject() ? field["url"] : field, true); }

std::string readFileOf(const JsonField& part, std::string_view type) {
  if (type == "input_audio") return readData(part[type]["data"], false);
  if (type == "audio_url") return readUrl(part[type]);
  if (type == "image") {
    if (!part["source"]["type"].is("base64")) refuseReference(part["source"]);
    return readData(part["source"]["data"], false);
  }
  if (part["file_id"].given()) refuseReference(part["file_id"]);
  return readUrl(part["image_url"]);
}

// Nothing for a part that is no image or audio.
std::optional<Message::MessageContent> readMediaPart(const Service& service, const JsonField& part) {
  const auto type = part["type"].as<std::string>();
  const bool isImage = type == "image_url" || type == "input_image" || type == "image";
  if (!isImage && type != "input_audio" && type != "audio_url") return std::nullopt;
  const OpenedEncoders& encoders = service.generator().model().encoders;
  if (isImage && !encoders.vision) {
    fail(ErrorKind::kUnsupported,
         "{} is a part of type \"{}\", but this model takes only text{}. Remove it, or serve a vision model.",
         part.path(), type, encoders.takesAudio() ? " and audio" : "");
  }
  if (!isImage && !encoders.takesAudio()) {
    fail(ErrorKind::kUnsupported,
         "{} is a part of type \"{}\", but this model takes only text{}. Start the server with --transcriber {}.",
         part.path(), type, encoders.vision ? " and images" : "", kDefaultTranscriber);
  }
  return {{.type = isImage ? "image" : "audio", .bytes = readFileOf(part, type)}};
}

void addPlainPart(const Service& service, const JsonField& part, Message& message) {
  const auto add = [&](std::string text) { message.contents.push_back({"text", std::move(text)}); };
  if (part.isString()) return add(part.as<std::string>());
  const auto type = part["type"].as<std::string>();
  if (type == "text" || type == "input_text" || type == "output_text") return add(part["text"].as<std::string>());
  if (type == "refusal") return add(part["refusal"].as<std::string>());
  if (message.role == "assistant" && (type == "thinking" || type == "reasoning")) {
    if (part[type].isString()) message.reasoning += part[type].as<std::string>();
    return;
  }
  if (type == "document" && part["source"].isObject() && part["source"]["type"].is("text")) {
    return add(part["source"]["data"].as<std::string>());
  }
  try {
    if (auto media = readMediaPart(service, part)) return message.contents.push_back(std::move(*media));
  } catch (const Error& error) {
    if (message.role != "tool" || error.kind() != ErrorKind::kUnsupported) throw;
  }
  if (message.role == "tool") {
    return add(fmt::format("[{} omitted]", type.find("image") == std::string::npos ? "attachment" : "image"));
  }
  fail(ErrorKind::kUnsupported, "{} is a part of type \"{}\", which is not supported. Send text, or remove it.",
       part.path(), printable(type));
}

// The content of a search result, or of a document that is made of parts.
std::optional<JsonField> innerContentOf(const JsonField& part) {
  if (!part.isObject()) return std::nullopt;
  if (part["type"].is("search_result")) return part["content"];
  const JsonField source = part["source"];
  if (part["type"].is("document") && source.isObject() && source["type"].is("content")) return source["content"];
  return std::nullopt;
}

}  // namespace

std::vector<JsonField> partsOf(const JsonField& content) {
  if (content.isString()) return {content};
  if (content.given() && !content.isList()) content.refuse("a string or a list of parts");
  checkMessageCount(content.json().size());
  return content.items();
}

void addContent(const Service& service, const JsonField& content, Message& message) {
  for (const JsonField& part : partsOf(content)) addPart(service, part, message);
}

// Parts go one level deep. Each is held with its path, so depth would multiply the memory that a long list takes.
void addPart(const Service& service, const JsonField& part, Message& message) {
  const std::optional<JsonField> inner = innerContentOf(part);
  if (!inner) return addPlainPart(service, part, message);
  for (const JsonField& each : partsOf(*inner)) addPlainPart(service, each, message);
}

}  // namespace reprise::server
