#include "text/chat_template_sources.h"

#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"
#include "base/utf8.h"
#include "formats/checkpoint.h"
#include "formats/file_checks.h"
#include "text/jinja/budget.h"

namespace reprise {
namespace {

std::string readFromGguf(const GgufMetadata& metadata, std::string_view key) {
  const std::string_view source = metadata.getString(key).value_or("");
  // Some files hold only the name of a format, such as "chatml", which would render as that word.
  return source.find('{') != std::string_view::npos ? sanitizeUtf8(source) : "";
}

std::string readJinjaFile(const std::filesystem::path& path) {
  if (!isPresent(path)) return "";
  std::string source = decodeText(readFile(path, jinja::kMaxSourceBytes));
  if (source.empty()) return source;
  // Any text is valid Jinja, so an error page would otherwise become the prompt.
  refuseFailedDownload(path, source);
  if (source.find('{') == std::string::npos) {
    fail(ErrorKind::kInvalidInput, "{} is no chat template: it writes no message. Download it again.", path.string());
  }
  return source;
}

bool isNamedTemplate(const Json& entry) {
  return entry.contains("name") && entry.contains("template") && entry["template"].is_string();
}

ChatTemplateSources readFromJson(const std::filesystem::path& path) {
  if (!isPresent(path)) return {};
  const Json templates = readJsonObject(path).value("chat_template", Json());
  if (templates.is_string()) return {.standard = templates.get<std::string>()};
  ChatTemplateSources sources;
  for (const Json& entry : templates) {
    if (!isNamedTemplate(entry)) {
      fail(ErrorKind::kInvalidInput,
           "{}: chat_template must be a string, or a list of objects with a name and a template.", path.string());
    }
    if (entry["name"] == "default") sources.standard = entry["template"].get<std::string>();
    if (entry["name"] == "tool_use") sources.toolUse = entry["template"].get<std::string>();
  }
  return sources;
}

}  // namespace

ChatTemplateSources readChatTemplateSources(const Checkpoint& checkpoint) {
  if (checkpoint.gguf) {
    return {readFromGguf(*checkpoint.gguf, "tokenizer.chat_template"),
            readFromGguf(*checkpoint.gguf, "tokenizer.chat_template.tool_use")};
  }
  ChatTemplateSources sources{readJinjaFile(checkpoint.folder / "chat_template.jinja"),
                              readJinjaFile(checkpoint.folder / "additional_chat_templates" / "tool_use.jinja")};
  // A processor's template knows images, which its tokenizer's may not.
  if (isPresent(checkpoint.folder / "preprocessor_config.json") ||
      isPresent(checkpoint.folder / "processor_config.json")) {
    for (const char* file : {"chat_template.json", "processor_config.json"}) {
      if (sources.empty()) sources = readFromJson(checkpoint.folder / file);
    }
  }
  for (const char* file : {"tokenizer_config.json", "chat_template.json"}) {
    if (sources.empty()) sources = readFromJson(checkpoint.folder / file);
  }
  return sources;
}

}  // namespace reprise
