#include "cli/batch_input.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "api/generator.h"
#include "api/request_json.h"
#include "base/error.h"
#include "base/files.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/numbers.h"
#include "base/utf8.h"
#include "cli/batch_keys.h"
#include "cli/batch_media.h"
#include "cli/json_lines.h"
#include "formats/json_shape.h"

namespace reprise::cli {
namespace {

constexpr size_t kMaxRequests = 1'000'000;

bool isRequest(const Json& value) {
  return !value.contains("requests") && (value.contains("messages") || value.contains("prompt_token_ids"));
}

std::string readText(const std::filesystem::path& path) {
  std::string text = decodeText(readFile(path, kMaxJsonBytes));
  // Some spreadsheets end lines with a carriage return alone.
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  return text;
}

class Reader {
 public:
  Reader(const std::filesystem::path& path, const GenerationSettings& flags)
      : path_(path), name_(path.string()), text_(readText(path)), input_{.settings = flags} {}

  BatchInput read() && {
    // A tree of so many requests would take most of a second to build.
    checkCount(shapeOfJson(text_, {kMaxJsonValues, kMaxJsonDepth, kMaxRequests}, "requests").items);
    const std::vector<Line> start = filledLines(text_, 2);
    const Json first = start.empty() ? Json() : parseFirstLine(start);
    if (start.empty() || holdsLines(first)) {
      readLines(first);
    } else if (start.size() == 1 && !first.is_null()) {
      readDocument(first);
    } else {
      readDocument(parseJson(text_, name_));
    }
    if (input_.entries.empty()) fail(ErrorKind::kInvalidInput, "{} holds no requests. Add one.", name_);
    for (const std::string& key : oddities_.unknownKeys)
      logWarning("the unknown key \"{}\" is ignored.", printable(key));
    for (const std::string& role : oddities_.roles) {
      logWarning("the role \"{}\" goes to the template as it stands. Most know only system, user and assistant.",
                 printable(role));
    }
    return std::move(input_);
  }

 private:
  bool namedAsLines() const { return path_.extension() == ".jsonl" || path_.extension() == ".ndjson"; }

  // That line may be all of a large file, so it is parsed only once. Null where it may be a part of a document, or one
  // broken request.
  Json parseFirstLine(const std::vector<Line>& start) const {
    return start.size() == 1 && !namedAsLines() ? parseJson(text_, name_) : tryParseJson(start.front().text);
  }

  // JSON Lines are known by a request that fills the first line, or else by the file's name.
  bool holdsLines(const Json& firstLine) const {
    if (isRequest(firstLine)) return true;
    if (!namedAsLines()) return false;
    const Json whole = tryParseJson(text_);
    return !whole.is_array() && !whole.contains("requests");
  }

  void readDocument(const Json& document) {
    const Json& requests = document.contains("requests") ? document["requests"] : document;
    if (!requests.is_array()) {
      fail(ErrorKind::kInvalidInput,
           "{} has no list under the key \"requests\". Write {{\"requests\": [...]}}, or one request on each line.",
           name_);
    }
    document.is_object() ? readSharedSettings(document) : readSharedSettings(Json::object());
    expectEntries(requests.size());
    for (const Json& request : requests) {
      readEntry(request, addEntry(fmt::format("request {}", input_.entries.size())));
    }
    if (document.is_object()) findAdapters(document);
  }

  // Only those that are used, so that a list that was written for another machine does no harm.
  void findAdapters(const Json& topLevel) {
    for (const auto& [name, path] : readAdapterPaths(topLevel, input_.namedAdapters())) {
      input_.adapters[name] = findNamedFile(path_, path);
    }
  }

  void readLines(const Json& firstLine) {
    input_.format = BatchFormat::kJsonLines;
    readSharedSettings(Json::object());
    const std::vector<Line> lines = filledLines(text_, kMaxRequests + 1);
    expectEntries(lines.size());
    for (const Line& line : lines) {
      BatchEntry& entry = addEntry(fmt::format("request {} (line {})", input_.entries.size(), line.number));
      try {
        const bool parsed = &line == lines.data() && !firstLine.is_null();
        parsed ? readEntry(firstLine, entry) : readEntry(parseJson(line.text, name_, line.number), entry);
      } catch (const Error& error) {
        entry.place = fmt::format("request {}", input_.entries.size() - 1);
        entry.error = error;
      }
    }
  }

  void readSharedSettings(const Json& topLevel) {
    try {
      input_.batchSize = readTopLevel(topLevel, input_.settings, oddities_);
      checkSettings(input_.settings);
    } catch (const Error& error) {
      fail(error.kind(), "{}: {}", name_, error.what());
    }
    sharedSettings_ = describeSettings(input_.settings);
  }

  void checkCount(size_t count) const {
    if (count <= kMaxRequests) return;
    fail(ErrorKind::kCapacity, "{} holds more than {} requests. Split it.", name_, withCommas(kMaxRequests));
  }

  void expectEntries(size_t count) {
    checkCount(count);
    input_.entries.reserve(count);
  }

  BatchEntry& addEntry(std::string place) { return input_.entries.emplace_back(BatchEntry{.place = std::move(place)}); }

  void readEntry(const Json& object, BatchEntry& entry) {
    if (object.contains("messages") && object["messages"].is_array()) entry.messages = toJsonLine(object["messages"]);
    try {
      entry.request = readRequest(object, oddities_);
    } catch (const Error& error) {
      entry.error = error;
      return;
    }
    for (Message& message : entry.request.messages) {
      for (Message::MessageContent& part : message.contents) {
        if (part.type != "text") part.content = findNamedFile(path_, part.content);
      }
    }
    Hasher hasher;
    hasher.add(sharedSettings_).add(describeSettings(entry.request)).add(entry.messages);
    for (const char* key : {"tools", "tool_choice", "parallel_tool_calls"}) {
      if (object.contains(key)) hasher.add(key).add(toJsonLine(object[key]));
    }
    entry.addToFingerprint(hasher.add(std::as_bytes(std::span(entry.request.promptTokenIds))).finishHex());
  }

  const std::filesystem::path& path_;
  std::string name_;
  std::string text_;
  BatchInput input_;
  Oddities oddities_;
  std::string sharedSettings_;
};

}  // namespace

std::string BatchInput::adapterOf(const BatchEntry& entry) const {
  return entry.request.loraWeightsName.value_or(settings.loraWeightsName.value_or(""));
}

std::set<std::string> BatchInput::namedAdapters() const {
  std::set<std::string> names;
  for (const BatchEntry& entry : entries) names.insert(adapterOf(entry));
  names.erase("");
  return names;
}

BatchInput readBatchInput(const std::filesystem::path& path, const GenerationSettings& flags) {
  return Reader(path, flags).read();
}

}  // namespace reprise::cli
