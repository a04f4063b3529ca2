#include <poll.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "base/utf8.h"
#include "cli/answer.h"
#include "cli/attachments.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/interrupt.h"
#include "cli/json_lines.h"
#include "cli/loading.h"
#include "cli/transcribe.h"
#include "engine/speech/transcriber.h"

namespace reprise::cli {
namespace {

std::string readPipedText() {
  constexpr int kPatienceMilliseconds = 3000;
  if (inputIsTerminal()) return "";
  // A parent process may hand down a pipe that it never writes to, which looks just like a slow writer.
  pollfd input = {STDIN_FILENO, POLLIN, 0};
  if (poll(&input, 1, kPatienceMilliseconds) == 0) {
    printNote("note: waiting for standard input. If none is coming, add </dev/null to the command.");
  }
  return decodeText(readInput());
}

std::string gatherPrompt(const Options::Run& options, bool hasMedia) {
  std::string piped = readPipedText();
  if (!options.raw) piped.erase(piped.find_last_not_of("\r\n") + 1);
  std::string prompt = options.prompt.value_or("");
  if (!prompt.empty() && !piped.empty()) prompt += "\n\n";
  prompt += piped;
  if (prompt.empty() && !hasMedia) {
    throw UsageError("no prompt given. Try: reprise run \"Why is the sky blue?\", or pipe text in, or `reprise chat`.");
  }
  return prompt;
}

// As a batch file would have it.
Json contentOf(const std::vector<Message::MessageContent>& parts) {
  if (parts.size() == 1 && parts[0].type == "text") return parts[0].content;
  Json list = Json::array();
  for (const auto& part : parts)
    list.push_back({{"type", part.type}, {part.type, part.bytes.empty() ? part.content : "-"}});
  return list;
}

}  // namespace

void runCommand(const Options& options) {
  const Options::Run& run = options.run;
  if (!options.audios.empty()) {
    if (const auto path = locateModel(options.config.model); isWhisper(path)) return transcribeFiles(path, options);
  }
  if (!run.language.empty() || run.translate || run.timestamps || run.subtitles) {
    throw UsageError(
        fmt::format("--language, --translate, --timestamps and --subtitles need --audio and -m {} or its like.",
                    kDefaultTranscriber));
  }
  Message question{"user", mediaPartsOf(options)};
  if (std::string prompt = gatherPrompt(run, !question.contents.empty()); !prompt.empty()) {
    question.contents.push_back({"text", std::move(prompt)});
  }
  OpenedModel model = openWithProgress(options.config);
  for (const auto& part : question.contents) requireEncoder(model, part.type);
  const auto generator = loadGenerator(std::move(model), options.config, 1);

  const bool lacksTemplate = !options.run.raw && !generator->model().chatTemplate;
  if (lacksTemplate) printNote("note: this model has no chat template, so it completes the raw text.");
  LLMGenerationRequest::Request request;
  request.applyChatTemplate = !options.run.raw;
  if (options.system)
    request.messages.push_back(textMessage("system", *options.system + (lacksTemplate ? "\n\n" : "")));
  request.messages.push_back(question);

  const DeferInterrupts defer;
  const GenerationResult result =
      streamAnswer(generator->submit(request, options.settings), options.json ? Echo::kNothing : Echo::kText);
  if (options.json) {
    Json messages = Json::array();
    if (options.system) messages.push_back({{"role", "system"}, {"content", *options.system}});
    messages.push_back({{"role", "user"}, {"content", contentOf(question.contents)}});
    print(responseToJson(result, toJsonLine(messages), 0, 0, options.timing) + "\n");
  }
  if (result.error) throw Error(*result.error);
  reportAnswer(result, generator->plan().limits.context);
}

}  // namespace reprise::cli
