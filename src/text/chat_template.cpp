#include "text/chat_template.h"

#include <algorithm>
#include <mutex>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "text/chat_messages.h"
#include "text/jinja/builtins.h"
#include "text/jinja/interpreter.h"
#include "text/jinja/parser.h"

namespace reprise {
namespace {

using jinja::Text;

// The allowance grows with the request's size, and with its messages, since many templates look back over the whole
// chat from each.
constexpr uint64_t kBaseSteps = 5'000'000;
constexpr uint64_t kStepsPerByte = 100;
constexpr uint64_t kMaxStepsForSize = 50'000'000;
constexpr uint64_t kStepsPerMessage = 100'000;
constexpr uint64_t kMaxSteps = 1'000'000'000;
constexpr uint64_t kProbeSteps = 1'000'000;

constexpr std::string_view kProbeText = "Probe7q";

// About its length as text.
uint64_t roughBytes(const Json* json) {
  if (json == nullptr) return 0;
  uint64_t bytes = 2 + (json->is_string() ? json->get_ref<const std::string&>().size() : 0);
  if (!json->is_structured()) return bytes;
  for (auto item = json->begin(); item != json->end(); ++item) {
    bytes += (json->is_object() ? item.key().size() : 0) + roughBytes(&*item);
  }
  return bytes;
}

uint64_t allowedSteps(const Json& messages, const ChatOptions& options) {
  const uint64_t bytes = roughBytes(&messages) + roughBytes(options.tools) + roughBytes(options.variables);
  const uint64_t forSize = std::min(kBaseSteps + kStepsPerByte * bytes, kMaxStepsForSize);
  return std::min(forSize + kStepsPerMessage * messages.size(), kMaxSteps);
}

// A short chat, of a shape that strict templates accept, in which a message of this role holds the probe's text.
Json probeChat(std::string_view role) {
  const Json probe = makeMessage(role, kProbeText);
  const Json question = makeMessage("user", "Hi");
  if (role == "user") return Json::array({probe});
  if (role == "system") return Json::array({probe, question});
  if (role == "assistant") return Json::array({question, probe, question});
  Json chat = parseJson(R"([{"role": "user", "content": "Hi"},
      {"role": "assistant", "content": "", "tool_calls": [
          {"id": "call00001", "type": "function", "function": {"name": "f", "arguments": {"a": 1}}}]},
      {"role": "tool", "name": "f", "tool_call_id": "call00001"}])",
                        "the probe");
  chat.back().update(probe);
  return chat;
}

// A list of parts that was printed whole shows its key as well as its text.
bool showsOnlyProbeText(std::string_view output) {
  const auto has = [&](std::string_view text) { return output.find(text) != std::string_view::npos; };
  return has(kProbeText) && !has(fmt::format("'text': '{}'", kProbeText)) &&
         !has(fmt::format(R"("text": "{}")", kProbeText));
}

// One template. It is parsed and probed on first use.
class Variant {
 public:
  Variant(std::string source, jinja::Entries specialTokens, bool needsTools)
      : source_(std::move(source)), specialTokens_(std::move(specialTokens)), needsTools_(needsTools) {}

  const std::string& source() const { return source_; }

  RenderedChat render(const Json& messages, const ChatOptions& options) const {
    const jinja::Entries variables = makeVariables(messages, options, prepare());
    try {
      jinja::Output output = jinja::render(*body_, variables, allowedSteps(messages, options));
      return {std::move(output.text), std::move(output.fromRequest)};
    } catch (const jinja::Refusal& refusal) {
      fail(ErrorKind::kInvalidInput, "the model's chat template refuses these messages: {}", refusal.what());
    } catch (const Error& error) {
      fail(error.kind(), "the model's chat template fails at {}. Check the messages, or send the prompt as raw text.",
           error.what());
    }
  }

 private:
  const ContentForms& prepare() const {
    const std::lock_guard lock(mutex_);
    if (body_) return forms_;
    try {
      body_ = jinja::parse(source_);
    } catch (const Error& error) {
      fail(error.kind(), "the model's chat template cannot be read: {}. Repair it, or send the prompt as raw text.",
           error.what());
    }
    // No template declares which form of content it takes, so each is tried. Later probes rely on earlier findings.
    bool runsAway = false;
    for (size_t role = 0; role < kContentRoles.size(); ++role) {
      const bool takesString = !runsAway && showsContent(role, ContentForm::kString, runsAway);
      const bool takesParts = !runsAway && showsContent(role, ContentForm::kParts, runsAway);
      forms_[role] = !takesParts ? ContentForm::kString : (takesString ? ContentForm::kAsGiven : ContentForm::kParts);
      if (!takesString && !takesParts && role > 0) forms_[role] = forms_[0];
    }
    return forms_;
  }

  bool showsContent(size_t role, ContentForm form, bool& runsAway) const {
    ContentForms forms = forms_;
    forms[role] = form;
    // A template for tools fails without a list of them.
    const Json tools = Json::array();
    const ChatOptions options{.tools = needsTools_ ? &tools : nullptr, .addGenerationPrompt = false};
    const jinja::Entries variables = makeVariables(probeChat(kContentRoles[role]), options, forms);
    try {
      return showsOnlyProbeText(jinja::render(*body_, variables, kProbeSteps).text);
    } catch (const Error& error) {
      runsAway = error.kind() == ErrorKind::kCapacity;
      return false;
    }
  }

  // Of two variables with one name, the later counts.
  jinja::Entries makeVariables(const Json& messages, const ChatOptions& options, const ContentForms& forms) const {
    jinja::Entries variables = specialTokens_;
    variables.emplace_back(Text("documents"), nullptr);
    std::ranges::move(convertVariables(options.variables), std::back_inserter(variables));
    variables.emplace_back(Text("messages"), convertMessages(messages, forms, options.imageToken));
    variables.emplace_back(Text("tools"), convertTools(options.tools));
    variables.emplace_back(Text("add_generation_prompt"), options.addGenerationPrompt);
    if (options.enableThinking) variables.emplace_back(Text("enable_thinking"), *options.enableThinking);
    return variables;
  }

  std::string source_;
  jinja::Entries specialTokens_;
  bool needsTools_;
  mutable std::mutex mutex_;
  mutable std::optional<jinja::Node> body_;
  mutable ContentForms forms_{};
};

}  // namespace

struct ChatTemplate::State {
  State(ChatTemplateSources sources, const jinja::Entries& specialTokens)
      : standard(std::move(sources.standard), specialTokens, false),
        toolUse(std::move(sources.toolUse), specialTokens, true) {}
  Variant standard;
  Variant toolUse;
  mutable std::once_flag probed;
  mutable ChatHabits habits;
};

std::optional<ChatTemplate> ChatTemplate::load(const Checkpoint& checkpoint, const Tokenizer& tokenizer) {
  ChatTemplateSources sources = readChatTemplateSources(checkpoint);
  if (sources.empty()) return std::nullopt;
  const SpecialTokens& special = tokenizer.special();
  return ChatTemplate(std::move(sources), {{"bos_token", tokenizer.text(special.bos)},
                                           {"eos_token", tokenizer.text(special.eos)},
                                           {"pad_token", tokenizer.text(special.pad)},
                                           {"unk_token", tokenizer.text(special.unk)}});
}

ChatTemplate::ChatTemplate(ChatTemplateSources sources, const std::map<std::string, std::string>& specialTokens) {
  jinja::Entries variables;
  for (const auto& [name, text] : specialTokens) {
    if (!text.empty()) variables.emplace_back(Text(name), Text(text));
  }
  state_ = std::make_shared<const State>(std::move(sources), variables);
}

const std::string& ChatTemplate::source() const { return state_->standard.source(); }
const std::string& ChatTemplate::toolUseSource() const { return state_->toolUse.source(); }

RenderedChat ChatTemplate::render(const Json& messages, const ChatOptions& options) const {
  const bool hasTools = options.tools != nullptr && !options.tools->is_null();
  if (hasTools && !toolUseSource().empty()) return state_->toolUse.render(messages, options);
  if (source().empty()) fail(ErrorKind::kInvalidInput, "the model's only chat template is for tools. Give it some.");
  return state_->standard.render(messages, options);
}

std::string ChatTemplate::formatSystemPrompt(const Json& messages, const ChatOptions& options) const {
  if (!messages.is_array() || messages.empty() || !messages[0].contains("role") || messages[0]["role"] != "system") {
    return "";
  }
  ChatOptions unprompted = options;
  unprompted.addGenerationPrompt = false;
  const auto tryToRender = [&](const Json& chat) -> RenderedChat {
    try {
      return render(chat, unprompted);
    } catch (const Error&) {
      return {};  // these chats are ours, so a template's objection to one is no fault of the request
    }
  };
  std::string shared = tryToRender(Json::array({messages[0], makeMessage("user", "A")})).text;
  const std::string other = tryToRender(Json::array({messages[0], makeMessage("user", "B")})).text;
  shared.erase(std::ranges::mismatch(shared, other).in1, shared.end());
  // That includes the opening of the user's turn. Leave it out, unless the template folds the two turns into one.
  const RenderedChat alone = tryToRender(Json::array({messages[0]}));
  return !alone.plain.empty() && shared.starts_with(alone.text) ? alone.text : shared;
}

const ChatHabits& ChatTemplate::habits() const {
  std::call_once(state_->probed, [&] { state_->habits = probeHabits(*this); });
  return state_->habits;
}

std::vector<int32_t> encodeChat(const Tokenizer& tokenizer, const RenderedChat& chat) {
  return tokenizer.encode(chat.text, chat.plain, Bos::kAsWritten);
}

}  // namespace reprise
