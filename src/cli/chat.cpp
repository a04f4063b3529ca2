#include <algorithm>
#include <utility>

#include "api/prompt.h"
#include "api/settings.h"
#include "base/ascii.h"
#include "base/error.h"
#include "base/files.h"
#include "base/words.h"
#include "cli/answer.h"
#include "cli/attachments.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/interrupt.h"
#include "cli/line_editor.h"
#include "cli/loading.h"
#include "media/decode.h"

namespace reprise::cli {
namespace {

constexpr std::string_view kHelp =
    "Ctrl-C stops an answer, and Ctrl-D or /exit leaves. /clear starts again. End a line with \\ to add another.\n"
    "/image FILE and /audio FILE attach a file to the next message.";

class Conversation {
 public:
  Conversation(Generator& generator, const Options& options)
      : generator_(generator), options_(options), context_(generator.plan().limits.context) {}

  void clear() {
    turns_.clear();
    attached_.clear();
  }

  // It keeps the bytes, since every later turn sends them again and the file may have changed by then.
  void attach(const std::string& type, const std::string& path) {
    if (path.empty()) fail(ErrorKind::kInvalidInput, "/{0} needs a path, as in: /{0} FILE", type);
    requireEncoder(generator_.model(), type);
    std::string bytes = readFile(path, type == "image" ? kMaxImageFileBytes : kMaxMediaFileBytes);
    if (type == "image") {
      const Image image = decodeImage(bytes, path);
      printStatus(fmt::format("[an image of {} x {} goes with the next message]", image.width, image.height));
    } else {
      const Audio audio = decodeAudio(bytes, path);
      printStatus(fmt::format("[{:.1f} s of audio go with the next message]",
                              static_cast<double>(audio.samples.size()) / audio.sampleRate));
    }
    attached_.push_back({.type = type, .bytes = std::move(bytes)});
  }

  bool hasAttachments() const { return !attached_.empty(); }

  // A message that fails, or is stopped before any answer, leaves the conversation as it was.
  void ask(const std::string& text) {
    Message question{"user", std::exchange(attached_, {})};
    if (!text.empty()) question.contents.push_back({"text", text});
    const size_t forgotten = turnsToForget(question);
    const GenerationResult result =
        streamAnswer(generator_.submit(requestFrom(forgotten, question), options_.settings), Echo::kText);
    if (result.error) throw Error(*result.error);
    if (result.outputIds.empty()) return;
    if (forgotten > 0) {
      printNote(fmt::format("note: to fit the context of {}, the oldest {} forgotten. --context raises it.",
                            counted(context_, "token"),
                            forgotten == 1 ? "turn is" : counted(static_cast<int64_t>(forgotten), "turn") + " are"));
    }
    turns_.erase(turns_.begin(), turns_.begin() + static_cast<ptrdiff_t>(forgotten));
    turns_.push_back({question, result.outputText});
    reportAnswer(result, context_);
  }

 private:
  struct Turn {
    Message question;
    std::string answer;
  };

  LLMGenerationRequest::Request requestFrom(size_t firstTurn, const Message& question) const {
    LLMGenerationRequest::Request request;
    request.conversationId = "chat";
    if (options_.system) request.messages.push_back(textMessage("system", *options_.system));
    for (const Turn& turn : std::span(turns_).subspan(firstTurn)) {
      request.messages.push_back(turn.question);
      request.messages.push_back(textMessage("assistant", turn.answer));
    }
    request.messages.push_back(question);
    return request;
  }

  // The fewest that leave room for an answer.
  size_t turnsToForget(const Message& question) const {
    const int64_t room = std::min<int64_t>(context_ / 4, options_.settings.maxGenerateLength.value_or(context_));
    const auto fits = [&](size_t firstTurn) {
      const Prompt prompt =
          makePrompt(generator_.model(), requestFrom(firstTurn, question), withThinkingDecided(options_.settings));
      return std::ssize(prompt.tokens) + room <= context_;
    };
    if (turns_.empty() || fits(0)) return 0;
    const auto mustGo = [&](const Turn& turn) { return !fits(&turn - turns_.data()); };
    return std::partition_point(turns_.begin() + 1, turns_.end(), mustGo) - turns_.begin();
  }

  Generator& generator_;
  const Options& options_;
  int context_;
  std::vector<Turn> turns_;
  std::vector<Message::MessageContent> attached_;  // for the next message
};

// Nothing at the end of the input. Ctrl-C drops what was typed, and a second one in a row leaves.
std::optional<std::string> readMessage(LineEditor& editor) {
  std::string message;
  bool warned = false;
  while (true) {
    const std::optional<std::string> line = editor.read(message.empty() ? "> " : ". ");
    if (!line) printStatus("");
    if (warned || !inputIsTerminal()) throwIfInterrupted();
    warned = dismissInterrupt() && !line;
    if (warned) {
      printStatus("Press Ctrl-C again, or Ctrl-D, to leave.");
      message.clear();
      continue;
    }
    if (!line) return message.empty() ? std::nullopt : std::optional(message);
    message += *line;
    if (!line->ends_with('\\')) return message;
    message.back() = '\n';
  }
}

}  // namespace

void chatCommand(const Options& options) {
  OpenedModel model = openWithProgress(options.config);
  if (!model.chatTemplate) {
    fail(ErrorKind::kUnsupported,
         "{} has no chat template, so it cannot hold a conversation. Use an instruct model, or `reprise run`.",
         options.config.model);
  }
  const auto generator = loadGenerator(std::move(model), options.config, 1);
  Conversation conversation(*generator, options);
  for (const std::string& path : options.images) conversation.attach("image", path);
  for (const std::string& path : options.audios) conversation.attach("audio", path);
  LineEditor editor;
  const DeferInterrupts defer;
  if (inputIsTerminal()) printStatus(kHelp);

  int failures = 0;
  while (const std::optional<std::string> message = readMessage(editor)) {
    if (*message == "/exit") break;
    const std::string command = message->substr(0, message->find(' '));
    if (*message == "/clear") {
      conversation.clear();
    } else if (*message == "/help") {
      printNote(kHelp);
    } else if (command == "/image" || command == "/audio") {
      try {
        conversation.attach(command.substr(1), typedPath(std::string_view(*message).substr(command.size())));
      } catch (const Error& error) {
        printError(error.what());
        ++failures;
      }
    } else if (conversation.hasAttachments() || !trimmed(*message).empty()) {
      try {
        conversation.ask(*message);
      } catch (const Error& error) {
        if (error.kind() == ErrorKind::kIo) throw;
        printError(error.what());
        ++failures;
      }
      dismissInterrupt();
    }
  }
  // A person has seen each error and gone on, but a script has only the exit code.
  if (failures > 0 && !inputIsTerminal())
    fail(ErrorKind::kInvalidInput, "{} got no answer.", counted(failures, "message"));
}

}  // namespace reprise::cli
