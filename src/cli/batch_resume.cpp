#include "cli/batch_resume.h"

#include <limits>
#include <nlohmann/json.hpp>
#include <optional>

#include "base/error.h"
#include "base/files.h"
#include "base/log.h"
#include "cli/batch_media.h"
#include "cli/console.h"
#include "cli/json_lines.h"

namespace reprise::cli {
namespace {

namespace fs = std::filesystem;

constexpr int kRecordVersion = 1;

bool isResponse(const Json& value) {
  return value.contains("request_idx") && value["request_idx"].is_number_integer() && value.contains("messages");
}

void requireRecord(const fs::path& output) {
  if (fs::exists(resumeRecordOf(output))) return;
  fail(ErrorKind::kInvalidInput, "cannot resume: {} is not the output of a batch. Check its name.", output.string());
}

// Calls visit(response, text) for each one that is whole. A crash may have torn the last.
template <class Visit>
void forEachResponse(FinishedResponses& earlier, const Visit& visit) {
  const std::string_view text = earlier.file->text();
  // Without a record, a file whose first line is beyond parsing is not read to its end.
  if (text.size() > kMaxJsonBytes && text.substr(0, kMaxJsonBytes).find('\n') == std::string_view::npos) {
    requireRecord(earlier.file->path());
  }
  bool found = false;
  for (const Line& line : filledLines(text, std::numeric_limits<size_t>::max())) {
    const std::string_view candidate = line.text.substr(0, line.text.rfind('}') + 1);
    if (!candidate.starts_with('{')) continue;
    if (const Json response = tryParseJson(candidate); isResponse(response)) {
      visit(response, candidate);
      found = true;
    }
  }
  if (found) return;
  // Another program may have laid the file out anew.
  const Json document = tryParseJson(text);
  if (document.contains("responses")) {
    for (const Json& response : document["responses"]) {
      if (isResponse(response)) visit(response, earlier.rewritten.emplace_back(toJsonLine(response)));
    }
  } else if (!text.empty()) {
    requireRecord(earlier.file->path());
  }
}

[[noreturn]] void refuse(const fs::path& output, const std::string& change) {
  fail(ErrorKind::kInvalidInput, "cannot resume: {} since {} was written. Undo that, or start again without --resume.",
       change, output.string());
}

// The fingerprints of the requests as they were, or nothing without a record.
std::optional<Json> readRecord(const fs::path& output, const std::string& model) {
  const fs::path path = resumeRecordOf(output);
  if (!fs::exists(path)) return std::nullopt;
  Json record = readJsonObject(path);
  if (record["version"] != kRecordVersion || !record["requests"].is_array()) {
    fail(ErrorKind::kInvalidInput, "{} is damaged, or from a later release. Remove it.", path.string());
  }
  if (record["model"] != model) refuse(output, "the model, its window, --weights or --kv has changed");
  return std::move(record["requests"]);
}

}  // namespace

fs::path resumeRecordOf(const fs::path& output) { return fs::path(output) += ".resume"; }

void writeResumeRecord(const fs::path& output, const BatchInput& input, const std::string& model) {
  Json requests = Json::array();
  for (const BatchEntry& entry : input.entries) requests.push_back(entry.fingerprint);
  writeFile(resumeRecordOf(output),
            toJsonLine({{"version", kRecordVersion}, {"model", model}, {"requests", requests}}) + "\n");
}

void setUnfinishedOutputAside(const fs::path& output) {
  if (!fs::exists(resumeRecordOf(output)) || !fs::exists(output)) return;
  fs::path aside;
  for (int number = 1; aside.empty() || isPresent(aside); ++number) {
    aside = fs::path(output) += fmt::format(".unfinished-{}", number);
  }
  fs::copy_file(output, aside);
  fs::rename(resumeRecordOf(output), resumeRecordOf(aside));
  printNote(fmt::format("note: starting again, since there is no --resume. The unfinished output is kept as {}.",
                        aside.string()));
}

FinishedResponses readFinishedResponses(const fs::path& output, const BatchInput& input, const std::string& model) {
  FinishedResponses earlier;
  if (!fs::exists(output) || fs::is_empty(output)) return earlier;
  earlier.file = std::make_unique<MappedFile>(output);
  std::optional<Json> fingerprints = readRecord(output, model);
  forEachResponse(earlier, [&](const Json& response, std::string_view text) {
    if (response.contains("error")) return;
    const auto index = response["request_idx"].get<size_t>();
    if (index >= input.entries.size()) refuse(output, fmt::format("request {} was removed", index));
    const BatchEntry& entry = input.entries[index];
    const bool same =
        fingerprints ? (*fingerprints)[index] == entry.fingerprint : toJsonLine(response["messages"]) == entry.messages;
    if (!same)
      refuse(output,
             fmt::format("{}{} or its settings have changed", entry.place, hasMedia(entry) ? ", its files" : ""));
    earlier.byIndex[index] = text;
  });
  if (!fingerprints && !earlier.byIndex.empty()) {
    logWarning("{} is from a run that ended, so only its messages could be checked, not its settings or model.",
               output.string());
  }
  return earlier;
}

}  // namespace reprise::cli
