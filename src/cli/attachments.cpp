#include "cli/attachments.h"

#include <algorithm>
#include <cerrno>
#include <filesystem>

#include "base/files.h"
#include "base/system.h"
#include "cli/console.h"
#include "engine/speech/transcriber.h"

namespace reprise::cli {
namespace {

Message::MessageContent partOf(const char* type, const std::string& path) {
  if (path != "-") {
    if (!isPresent(path)) failOnFile("read", path, ENOENT);
    return {type, path};
  }
  Message::MessageContent part{.type = type, .bytes = inputIsTerminal() ? "" : readInput()};
  if (part.bytes.empty()) throw UsageError(fmt::format("--{} - needs a file piped into standard input.", type));
  return part;
}

}  // namespace

std::vector<Message::MessageContent> mediaPartsOf(const Options& options) {
  std::vector<Message::MessageContent> parts;
  for (const std::string& path : options.images) parts.push_back(partOf("image", path));
  for (const std::string& path : options.audios) parts.push_back(partOf("audio", path));
  return parts;
}

void requireEncoder(const OpenedModel& model, std::string_view type) {
  if (type == "image" && !model.encoders.vision) throw Error(*model.encoders.whyNoVision);
  if (type == "audio" && !model.encoders.takesAudio()) {
    fail(ErrorKind::kUnsupported, "this model cannot hear. Add --transcriber {} to turn the audio into text for it.",
         kDefaultTranscriber);
  }
}

std::string typedPath(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  text = text.substr(0, text.find_last_not_of(' ') + 1);
  if (isPresent(text)) return std::string(text);
  const bool quoted = text.size() > 1 && (text[0] == '"' || text[0] == '\'') && text.ends_with(text[0]);
  if (quoted) return std::string(text.substr(1, text.size() - 2));
  std::string path = text.starts_with("~/") ? environment("HOME") : "";
  for (size_t at = text.starts_with("~/") ? 1 : 0; at < text.size(); ++at) {
    if (text[at] == '\\' && at + 1 < text.size()) ++at;
    path += text[at];
  }
  return path;
}

}  // namespace reprise::cli
