#include <poll.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "base/utf8.h"
#include "cli/answer.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/interrupt.h"
#include "cli/loading.h"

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

std::string gatherPrompt(const Options::Run& options) {
  std::string piped = readPipedText();
  if (!options.raw) piped.erase(piped.find_last_not_of("\r\n") + 1);
  std::string prompt = options.prompt.value_or("");
  if (!prompt.empty() && !piped.empty()) prompt += "\n\n";
  prompt += piped;
  if (prompt.empty()) {
    throw UsageError("no prompt given. Try: reprise run \"Why is the sky blue?\", or pipe text in, or `reprise chat`.");
  }
  return prompt;
}

}  // namespace

void runCommand(const Options& options) {
  const std::string prompt = gatherPrompt(options.run);
  const auto generator = loadGenerator(openWithProgress(options.config), options.config, 1);

  const bool lacksTemplate = !options.run.raw && !generator->model().chatTemplate;
  if (lacksTemplate) printNote("note: this model has no chat template, so it completes the raw text.");
  LLMGenerationRequest::Request request;
  request.applyChatTemplate = !options.run.raw;
  if (options.system)
    request.messages.push_back(textMessage("system", *options.system + (lacksTemplate ? "\n\n" : "")));
  request.messages.push_back(textMessage("user", prompt));

  const DeferInterrupts defer;
  const GenerationResult result =
      streamAnswer(generator->submit(request, options.settings), options.json ? Echo::kNothing : Echo::kText);
  if (options.json) {
    Json messages = Json::array();
    if (options.system) messages.push_back({{"role", "system"}, {"content", *options.system}});
    messages.push_back({{"role", "user"}, {"content", prompt}});
    print(responseToJson(result, messages, 0, 0, options.timing) + "\n");
  }
  if (result.error) throw Error(*result.error);
  reportAnswer(result, generator->plan().limits.context);
}

}  // namespace reprise::cli
