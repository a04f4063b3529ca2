#include "api/answer_rules.h"

#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/hash.h"
#include "base/utf8.h"
#include "text/chat_fitting.h"
#include "text/grammar/answer_constraint.h"
#include "text/tools/call_grammar.h"

namespace reprise {
namespace {

using Request = LLMGenerationRequest::Request;

// How a model's answers are marked up.
struct Markup {
  AnswerVocabulary vocabulary;
  CallFormat calls;
  std::vector<int32_t> callMarkers;
  std::vector<int32_t> endTokens;  // with the one that may follow calls
};

Markup findMarkup(const OpenedModel& model) {
  const Tokenizer& tokenizer = model.tokenizer;
  const CallFormat& format = callFormatOf(habitsOf(model), tokenizer);
  Markup markup{{tokenizer, model.facts.vocabularySize}, format, {}, model.endTokens};
  Markers& markers = markup.vocabulary.markers;
  // The generic format is described to the model in plain text.
  if (!format.untrained) markup.calls = withMarkers(format, tokenizer, markers);
  markup.callMarkers = markers.tokens();
  markup.vocabulary.thoughts = findThoughtTags(tokenizer, markers);
  if (!markup.calls.endOfTurn.empty()) {
    if (const auto end = tokenizer.find(markup.calls.endOfTurn)) markup.endTokens.push_back(*end);
  }
  return markup;
}

TextStream makeTextStream(const Tokenizer& tokenizer, DecodeOptions options, std::vector<std::string> stops) {
  // The answer is valid UTF-8, and a broken stop string could match half of a character.
  for (std::string& stop : stops) stop = sanitizeUtf8(stop);
  return {Detokenizer(tokenizer, std::move(options)), stops};
}

std::string idSeedOf(const Job& job) {
  return Hasher().add(std::as_bytes(std::span(job.prompt))).add(std::to_string(job.sampling.choice)).finishHex();
}

}  // namespace

// Both parts are made on first use, so that they cost nothing at start-up.
class AnswerRules::State {
 public:
  explicit State(const OpenedModel& model) : model(model) {}

  const Markup& markup() {
    const std::lock_guard lock(markupMutex_);
    if (!markup_) markup_ = findMarkup(model);
    return *markup_;
  }

  const GrammarCompiler& compiler() {
    const Markup& known = markup();
    const std::lock_guard lock(compilerMutex_);
    if (!compiler_) compiler_.emplace(model.tokenizer, known.vocabulary.size, known.endTokens, known.callMarkers);
    return *compiler_;
  }

  const OpenedModel& model;

 private:
  std::mutex markupMutex_;
  std::optional<Markup> markup_;
  std::mutex compilerMutex_;
  std::optional<GrammarCompiler> compiler_;
};

AnswerRules::AnswerRules(const OpenedModel& model) : state_(std::make_unique<State>(model)) {}

AnswerRules::~AnswerRules() = default;

AnswerGrammars AnswerRules::grammarsOf(const Request& request, const GenerationSettings& settings) const {
  using Calls = CallReader::Calls;
  const ToolChoice& choice = request.toolChoice;
  checkTools(request.tools, choice);  // makePrompt does too, for those who only count tokens
  const bool required = choice.mode == ToolChoice::Mode::kRequired || !choice.name.empty();
  const bool guided = settings.guidedDecoding.has_value();
  AnswerGrammars grammars;
  if (guided) grammars.sources.push_back(guideGrammar(*settings.guidedDecoding));
  if (request.tools.empty() || (guided && !required && choice.mode == ToolChoice::Mode::kNone)) return grammars;
  if (required) grammars.sources.clear();
  const Markup& markup = state_->markup();
  CallGrammar grammar =
      callGrammar(request.tools, choice, !required && !guided, markup.calls, markup.vocabulary.markers);
  grammars.sources.push_back(std::move(grammar.source));
  grammars.tools = std::move(grammar.tools);
  const Calls where = guided || markup.calls.onlyAtStart ? Calls::kAtStart : Calls::kAnywhere;
  grammars.calls = required ? Calls::kOnly : where;
  return grammars;
}

AnswerParser AnswerRules::apply(const Request& request, const GenerationSettings& settings,
                                const AnswerGrammars& grammars, const Prompt& prompt, Job& job) const {
  const OpenedModel& model = state_->model;
  const bool ignoresEnd = settings.ignoreEos.value_or(false);
  const bool guided = settings.guidedDecoding.has_value();
  const bool constrained = guided || !request.tools.empty();
  const bool separate = settings.separateReasoning.value_or(constrained);
  const bool parsed = constrained || separate;
  if (!ignoresEnd) job.endTokens = request.tools.empty() ? model.endTokens : state_->markup().endTokens;
  // A guide's first space is the answer's own.
  DecodeOptions decoding{.continuesText = !prompt.isChat || guided};
  if (parsed) decoding.markers = state_->markup().vocabulary.markers;
  job.text = makeTextStream(model.tokenizer, std::move(decoding), settings.stopStrings);
  if (!parsed && !settings.thinkingBudget) return {};

  const Markup& markup = state_->markup();
  const ThoughtTags& tags = markup.vocabulary.thoughts;
  ThoughtStart start = startAfter(prompt.tokens, model.tokenizer, markup.vocabulary.markers, tags);
  if (settings.thinkingBudget && tags.openToken) {
    job.thinking = {*tags.openToken, *tags.closeToken, *settings.thinkingBudget, start == ThoughtStart::kOpen};
  }
  if (!parsed) return {};

  const bool mayThink = prompt.isChat ? prompt.mayThink : settings.enableThinking != false;
  const bool offersThought = tags.openToken && mayThink && start == ThoughtStart::kMayOpen;
  // What a guide asks for is the answer, even if it looks like a thought.
  if (start != ThoughtStart::kOpen) start = guided && !offersThought ? ThoughtStart::kNever : ThoughtStart::kMayOpen;
  std::optional<CallReader> calls;
  if (!grammars.tools.empty()) calls.emplace(markup.calls, grammars.tools, grammars.calls, idSeedOf(job));
  if (constrained) {
    AnswerConstraint::Rules rules{start, offersThought, job.thinking.has_value(), job.endTokens};
    if (ignoresEnd) rules.banned = model.endTokens;
    if (!calls) rules.banned.insert(rules.banned.end(), markup.callMarkers.begin(), markup.callMarkers.end());
    if (calls && markup.calls.untrained && !guided && !ignoresEnd) rules.leavesAfter = markup.calls.trigger;
    job.constraint = std::make_shared<AnswerConstraint>(markup.vocabulary, state_->compiler().start(grammars.sources),
                                                        std::move(rules));
  }
  return {tags, start, separate, std::move(calls)};
}

}  // namespace reprise
