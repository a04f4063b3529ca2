#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/numbers.h"
#include "base/utf8.h"
#include "engine/job.h"
#include "server/protocols/choice_generation.h"
#include "server/protocols/routes.h"
#include "server/protocols/token_aligner.h"

namespace reprise::server {
namespace {

constexpr int64_t kDefaultMaxTokens = 16;

// OpenAI's spelling of a token that is not whole characters, which keeps it apart from the others.
std::string nameOf(std::string_view bytes) {
  if (validUtf8Prefix(bytes) == bytes.size()) return std::string(bytes);
  std::string name = "bytes:";
  for (const char byte : bytes) name += fmt::format("\\x{:02x}", static_cast<uint8_t>(byte));
  return name;
}

// The four lists of a choice's `logprobs`.
class ScoreLists {
 public:
  void add(std::string_view text, JsonText logprob, JsonText top) {
    tokens_.emplace_back(text);
    logprobs_.push_back(std::move(logprob));
    tops_.push_back(std::move(top));
    offsets_.push_back(characters_);
    characters_ += countCharacters(text);
  }

  bool empty() const { return tokens_.empty(); }

  // Those added since the last call.
  JsonText take() {
    return object({{"tokens", list(std::exchange(tokens_, {}))},
                   {"token_logprobs", list(std::exchange(logprobs_, {}))},
                   {"top_logprobs", list(std::exchange(tops_, {}))},
                   {"text_offset", list(std::exchange(offsets_, {}))}});
  }

 private:
  std::vector<JsonText> tokens_, logprobs_, tops_;
  std::vector<int64_t> offsets_;
  int64_t characters_ = 0;
};

struct Wanted {
  bool echo = false;
  std::optional<size_t> topLogprobs;
};

class CompletionGeneration final : public ChoiceGeneration {
 public:
  CompletionGeneration(const Service& service, const Inquiry& inquiry, Replies replies, const Envelope& envelope,
                       const Wanted& wanted)
      : ChoiceGeneration(service, inquiry, std::move(replies), envelope),
        topLogprobs_(wanted.topLogprobs),
        states_(choices().size(),
                {wanted.echo, TokenAligner(tokenizer(), service.generator().model().endTokens, {.continuesText = true},
                                           TokenAligner::Unit::kCharacters)}) {}

 private:
  struct State {
    bool owesEcho = false;
    TokenAligner aligner;
    ScoreLists scores;
  };

  void take(size_t index, const StreamChunk& chunk) override {
    State& state = states_[index];
    const Reply& reply = *choices()[index].reply;
    std::string text = std::exchange(state.owesEcho, false) ? echo(reply, state.scores) : "";
    if (!envelope().dropsAnswers) {
      text += chunk.text;
      // Even an end token has its entry, with no text: lm-eval cuts the last one off without looking.
      for (const AlignedToken& token : topLogprobs_ ? state.aligner.push(chunk) : std::vector<AlignedToken>()) {
        addScore(state.scores, token.bytes, token.id, reply.logprob(token.place), token.likeliest);
      }
    }
    const bool last = choices()[index].result.has_value();
    if (!last && text.empty() && state.scores.empty()) return;
    put(index, {{"text", text}, {"logprobs", topLogprobs_ ? state.scores.take() : nullptr}}, last);
  }

  // The prompt's text, with its scores added where they are wanted.
  std::string echo(const Reply& reply, ScoreLists& scores) const {
    const std::vector<int32_t>& tokens = reply.question().tokens;
    const std::string& given = reply.question().formatted.formattedCompleteRequest;
    const bool bosWasAdded = !given.empty() && tokens.front() == tokenizer().special().bos &&
                             !given.starts_with(tokenizer().bytes(tokens.front()));
    Detokenizer detokenizer(tokenizer(), {.keepControlTokens = true});
    std::string decoded;
    for (size_t place = 0; place < tokens.size(); ++place) {
      const size_t start = decoded.size();
      if (place > 0 || !bosWasAdded) detokenizer.push(tokens[place], decoded);
      if (place + 1 == tokens.size()) detokenizer.finish(decoded);
      if (!topLogprobs_) continue;
      const std::string_view piece = std::string_view(decoded).substr(start);
      if (place == 0) {
        scores.add(piece, nullptr, nullptr);
        continue;
      }
      const TokenScore score = reply.promptScore(place);
      std::vector<LogprobEntry> likeliest;
      for (const auto [id, logprob] : score.likeliest) likeliest.push_back({id, logprob});
      addScore(scores, piece, tokens[place], score.logprob, std::move(likeliest));
    }
    return given.empty() ? decoded : given;
  }

  // As with OpenAI, the token itself is always among the top ones.
  void addScore(ScoreLists& scores, std::string_view text, int32_t id, float logprob,
                std::vector<LogprobEntry> likeliest) const {
    likeliest.resize(std::min(likeliest.size(), *topLogprobs_));
    likeliest.push_back({id, logprob});
    JsonText top = object();
    std::vector<std::string> names;
    for (const LogprobEntry& entry : likeliest) {
      std::string name = nameOf(tokenizer().bytes(entry.tokenId));
      if (std::ranges::count(names, name) > 0) continue;
      top = std::move(top).with(names.emplace_back(std::move(name)), finiteLogprob(entry.logprob));
    }
    scores.add(text, finiteLogprob(logprob), std::move(top));
  }

  std::optional<size_t> topLogprobs_;
  std::vector<State> states_;
};

// Each is a text or a list of token ids.
std::vector<JsonField> readPrompts(const JsonField& prompt, int choices) {
  if (prompt.isString()) return {prompt};
  if (!prompt.isList()) prompt.refuse("a string, a list of token ids, or a list of either");
  // Its items take many times the body's bytes, so they are counted first.
  const Json& all = prompt.json();
  if (!all.empty() && all.front().is_number()) return {prompt};
  if (std::ssize(all) * choices > kMaxChoices) {
    fail(ErrorKind::kInvalidInput, "prompt has {} prompts and n is {}, but a request may have {} answers. Split it.",
         all.size(), choices, kMaxChoices);
  }
  return readFilledList(prompt);
}

std::vector<int32_t> readIds(const JsonField& prompt, int context) {
  if (std::ssize(prompt.json()) > context && prompt.isList()) throw ContextExceeded(std::ssize(prompt.json()), context);
  return prompt.asList<int32_t>();
}

Replies servePrompts(const Service& service, Generator::Request request, const JsonField& prompts,
                     const Serving& serving) {
  Replies replies;
  int64_t scores = 0;
  const int context = service.generator().plan().limits.context;
  const std::vector<JsonField> each = readPrompts(prompts, serving.choices);
  boundAnswers(service, std::ssize(each) * serving.choices, request);
  for (const JsonField& prompt : each) {
    request.promptText = prompt.isString() ? prompt.as<std::string>() : "";
    request.promptTokenIds = prompt.isString() ? std::vector<int32_t>() : readIds(prompt, context);
    for (std::unique_ptr<Reply>& reply : service.generator().serve(request, service.defaults, serving)) {
      if (serving.scorePrompt) scores += std::ssize(reply->question().tokens) * (*request.numLogprobs + 1);
      replies.push_back(std::move(reply));
    }
    if (scores > maxLogprobs(service)) {
      fail(ErrorKind::kInvalidInput,
           "echo would give over {} logprobs. Send fewer prompts, lower logprobs or n, or raise the server's "
           "--max-body.",
           withCommas(maxLogprobs(service)));
    }
  }
  return replies;
}

}  // namespace

Outcome createCompletion(const Service& service, const HttpRequest& http, const Wake& wake) {
  const Body body(service, http);
  Inquiry inquiry = readInquiry(service, http, body);
  Generator::Request& request = inquiry.request;
  const int choices = readChoices(body);
  if (body["suffix"].given() && !body["suffix"].is("")) {
    refuseUnsupported(body["suffix"], "Write the model's own fill-in tokens into the prompt.");
  }
  if (body["best_of"].get<int64_t>().value_or(1) > choices) refuseUnsupported(body["best_of"], "Raise n instead.");

  const int64_t maxTokens =
      body["max_tokens"].within(0).value_or(service.defaults.maxGenerateLength.value_or(kDefaultMaxTokens));
  // The engine always gives a token.
  request.maxGenerateLength = std::max<int64_t>(maxTokens, 1);
  request.separateReasoning = false;
  const Wanted wanted{body["echo"].get<bool>().value_or(false), body["logprobs"].within(0, kMaxTopLogprobs)};
  if (wanted.topLogprobs) request.numLogprobs = std::max<size_t>(*wanted.topLogprobs, 1);

  const ChoiceGeneration::Envelope envelope{"cmpl-", "text_completion",      "text_completion",
                                            choices, readStreamsUsage(body), maxTokens == 0};
  const Serving serving{.choices = choices, .scorePrompt = wanted.echo && wanted.topLogprobs, .wake = wake};
  return std::make_unique<CompletionGeneration>(
      service, inquiry, servePrompts(service, request, body["prompt"], serving), envelope, wanted);
}

}  // namespace reprise::server
