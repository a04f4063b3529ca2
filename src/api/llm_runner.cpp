#include "api/llm_runner.h"

#include <algorithm>
#include <memory>
#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "api/answer_feed.h"
#include "api/generator.h"
#include "api/reply.h"
#include "api/report_json.h"
#include "api/request_json.h"
#include "api/settings.h"
#include "base/ascii.h"
#include "base/enum_names.h"
#include "base/error.h"
#include "base/system.h"
#include "base/utf8.h"
#include "formats/json_field.h"
#include "pipeline/artifacts.h"
#include "pipeline/layouts.h"
#include "pipeline/memory.h"

namespace reprise::pipeline {
namespace {

using EngineReason = reprise::FinishReason;

// What one step reads of the answer. With what the parser had held back, it still fits a channel.
constexpr size_t kStepBytes = 2048;

// The parameters of a request may be meant for other stages too, so only a config is strict.
LlmDefaults readDefaults(const JsonField& object, bool strict) {
  LlmDefaults defaults{.system = object["system"].get<std::string>()};
  for (const auto& [key, value] : object.members()) {
    if (key == "system" || readSetting(key, value, defaults.settings) || !strict) continue;
    fail(ErrorKind::kInvalidInput,
         "{} is an unknown key, with the value {}. The keys there are system and a batch file's settings, such as "
         "temperature and max_generate_length.",
         value.path(), printable(value.dump()));
  }
  checkSettings(defaults.settings);
  return defaults;
}

LlmDefaults readConfig(const Json& config) { return readDefaults(JsonField(config, "config"), true); }

Message readMessage(const JsonField& field) {
  Message message{.role = field["role"].as<std::string>()};
  const JsonField content = field["content"];
  if (!content.isList()) {
    message.contents.push_back({"text", content.as<std::string>()});
    return message;
  }
  for (const JsonField& part : content.items()) {
    if (!part["type"].is("text")) part["type"].refuse("\"text\", since images come by the input \"image\"");
    message.contents.push_back({"text", part["text"].as<std::string>()});
  }
  return message;
}

std::vector<Message> readMessages(const PortValue* value) {
  if (value == nullptr) return {};
  const Json json = parseJson(value->text(), "the input \"messages\"");
  std::vector<Message> messages;
  for (const JsonField& message : JsonField(json, "messages").items()) messages.push_back(readMessage(message));
  return messages;
}

std::vector<Message::MessageContent> readFrames(const PortValue* value) {
  if (value == nullptr) return {};
  const PortValue& frames = *value;
  if (frames.rows() > 0 && !holdsRgb(frames)) {
    fail(ErrorKind::kInvalidInput, "the input \"image\" must be bytes in the shape [frames, height, width, 3].");
  }
  std::vector<Message::MessageContent> parts;
  for (int64_t frame = 0; frame < frames.rows(); ++frame) {
    const std::span<const uint8_t> rgb = frames.slice(frame, 1).as<uint8_t>();
    Image image{static_cast<int>(frames.shape[2]), static_cast<int>(frames.shape[1]), {rgb.begin(), rgb.end()}};
    parts.push_back({.type = "image", .frame = std::make_shared<const Image>(std::move(image))});
  }
  return parts;
}

// The images, and then the clip.
std::vector<Message::MessageContent> readMediaInputs(const PortBindings& in) {
  std::vector<Message::MessageContent> parts = readFrames(in.find("image"));
  const PortValue* audio = in.find("audio");
  if (audio == nullptr || audio->rows() == 0) return parts;
  requireMono(*audio);
  const std::span<const float> samples = audio->as<float>();
  parts.push_back(
      {.type = "audio", .pcm = std::make_shared<const Audio>(Audio{audio->rate, {samples.begin(), samples.end()}})});
  return parts;
}

// The media and the text join the user's turn, if the conversation ends with one. Media go before its words.
void addTurn(std::vector<Message>& messages, const std::vector<Message::MessageContent>& media,
             const std::string& text) {
  const size_t start = text.find_first_not_of(kWhiteSpace);
  if (media.empty() && start == std::string::npos) return;
  if (messages.empty() || messages.back().role != "user") messages.push_back({.role = "user"});
  std::vector<Message::MessageContent>& parts = messages.back().contents;
  if (start != std::string::npos) parts.push_back({"text", (parts.empty() ? "" : "\n\n") + text.substr(start)});
  parts.insert(parts.begin(), media.begin(), media.end());
}

// Stages that load later get an even share of the memory that is left, as far as this model can spare it.
MemoryPlan planShare(const OpenedModel& model, const Backend& backend, RuntimeConfig& config, uint64_t claimed,
                     uint64_t shareBytes) {
  const uint64_t limit = config.memoryBytes;
  if (claimed + shareBytes >= limit) return planMemory(model, backend, config);
  config.memoryBytes = claimed + shareBytes;
  MemoryPlan share = planMemory(model, backend, config);
  if (!share.fits()) share.limit = config.memoryBytes = limit;
  return share;
}

RuntimeConfig runtimeOf(const StageInitContext& init) {
  RuntimeConfig config = init.shared->runtime;
  config.model = init.artifactDir.string();
  if (config.context == 0) config.context = init.maxSeq;
  if (config.maxBatch == 0) config.maxBatch = init.maxBatch;
  return config;
}

// That of the smallest plan, beyond what the process holds already.
uint64_t leastBytes(const StageInitContext& init) {
  RuntimeConfig config = runtimeOf(init);
  const std::unique_ptr<Backend> backend = makeBackend(config);
  const OpenedModel model = openModel(config, downloadCallback(init.shared->onDownload));
  config.reservedBytes = 0;
  config.memoryBytes = 1;
  const MemoryPlan plan = planMemory(model, *backend, config, Outputs::kLastToken, {0, availableMemory()}, model.draft,
                                     measureEncoders(model.encoders, *backend));
  // A GPU holds nothing of the process.
  return plan.total() - (backend->deviceMemory() ? plan.process + plan.diskQueue : 0);
}

std::unique_ptr<Generator> loadGenerator(const StageInitContext& init) {
  SharedResources& shared = *init.shared;
  RuntimeConfig config = runtimeOf(init);
  // The plan counts what is resident. The other stages have claimed more than they have touched so far.
  trimHeap();
  config.reservedBytes += claimedBytes(shared) - std::min(claimedBytes(shared), residentBytes());

  const std::unique_ptr<Backend> backend = makeBackend(config);
  OpenedModel model = openModel(config, downloadCallback(shared.onDownload));
  const MemoryPlan plan = planShare(model, *backend, config, claimedBytes(shared), init.memoryShareBytes);
  auto generator = std::make_unique<Generator>(std::move(model), *backend, config, plan);
  if (config.memoryBytes > 0) claimedBytes(shared) = plan.total() - shared.runtime.reservedBytes;
  return generator;
}

// The engine batches and steps on its own thread. A step here only passes on what that has written.
class LlmStage final : public IStage {
 public:
  explicit LlmStage(const StageInitContext& init)
      : defaults_(readConfig(init.config)), generator_(loadGenerator(init)), slots_(init.maxBatch) {}

  void preallocate() override {
    chunk_.text.reserve(2 * kStepBytes);
    chunk_.reasoning.reserve(2 * kStepBytes);
  }

  bool admit(const StageExecContext& ctx, std::string& reason) override {
    slots_[ctx.slot.batchSlot] = {};
    const OpenedEncoders& encoders = generator_->model().encoders;
    if (ctx.in.find("image") != nullptr && !encoders.vision) reason = encoders.whyNoVision->what();
    if (ctx.in.find("audio") != nullptr && !encoders.takesAudio()) {
      reason = "its model cannot hear. Put a whisper stage before it, or use a model that takes audio.";
    }
    return reason.empty();
  }

  void prepare(StageExecContext& ctx) override {
    const PortValue* text = ctx.in.find("text");
    Generator::Request request{.messages = readMessages(ctx.in.find("messages"))};
    addTurn(request.messages, readMediaInputs(ctx.in), text != nullptr ? std::string(text->text()) : "");
    Slot& slot = slots_[ctx.slot.batchSlot];
    // A model that is asked nothing makes something up.
    slot.silent = text != nullptr && (request.messages.empty() || request.messages.back().role != "user");
    if (!slot.silent) ask(ctx, slot, std::move(request));
  }

  StageStatus step(StageExecContext& ctx) override {
    Slot& slot = slots_[ctx.slot.batchSlot];
    if (slot.silent) return StageStatus::kDone;

    const bool more = slot.reply->nextText(kStepBytes, chunk_);
    ctx.out.send("text", textValue(chunk_.text));
    if (chunk_.finishReason == EngineReason::kError) throw Error(*slot.reply->result().error);
    if (slot.feed) publish(*slot.feed, ctx.out);
    if (chunk_.finishReason != EngineReason::kNotFinished) return StageStatus::kDone;
    ctx.awaiting = true;
    return more ? StageStatus::kMore : StageStatus::kBlocked;
  }

  void stepCohort(const std::vector<StageExecContext*>& members, std::vector<StageStatus>& statuses) override {
    stepInTurn(members, statuses);
  }

  Json diagnostics(const RequestSlot& request) const override {
    const Slot& slot = slots_[request.batchSlot];
    if (!slot.reply) return slot.silent ? Json{{"skipped", "the input holds no words"}} : Json::object();
    const GenerationResult result = slot.reply->result();
    Json report = {
        {"finish_reason", enumName(result.finishReason)},
        {"usage", {{"prompt_tokens", result.inputTokenCount}, {"completion_tokens", result.outputIds.size()}}},
        {"cache", cacheToJson(result.cache)},
        {"speculation", speculationToJson(result.speculation)}};
    if (!result.reasoningText.empty()) report["reasoning_content"] = result.reasoningText;
    report.update(timingToJson(result.timing));
    return report;
  }

  void reset() override {
    for (Slot& slot : slots_) slot = {};
  }

  SharedLlm shared() const { return {generator_.get(), defaults_}; }

 private:
  struct Slot {
    bool silent = false;
    std::unique_ptr<Reply> reply;      // null where there was nothing to answer
    std::unique_ptr<AnswerFeed> feed;  // null where the text is all that is read
  };

  static void publish(AnswerFeed& feed, PortBindings& out) {
    feed.update();
    if (out.wanted("prompt")) out.bind("prompt", feed.prompt());
    if (out.wanted("hidden")) out.bind("hidden", feed.hidden());
    if (out.wanted("tokens")) out.bind("tokens", feed.tokens());
  }

  void ask(StageExecContext& ctx, Slot& slot, Generator::Request request) {
    if (request.messages.empty()) {
      fail(ErrorKind::kInvalidInput, "there is nothing to answer. Give it messages, a text, an image or audio.");
    }
    const LlmDefaults own = readDefaults(JsonField(jsonInput(ctx.in, "params"), "params"), false);
    const std::optional<std::string>& system = own.system ? own.system : defaults_.system;
    if (system && request.messages.front().role != "system") {
      request.messages.insert(request.messages.begin(), {"system", {{"text", *system}}});
    }
    // Whatever the settings say, since the text may go on to be spoken.
    request.separateReasoning = true;
    const bool feeds = ctx.out.wanted("prompt") || ctx.out.wanted("hidden") || ctx.out.wanted("tokens");
    const Serving serving{.wake = ctx.wake, .keepsHidden = ctx.out.wanted("hidden")};
    slot.reply = std::move(generator_->serve(request, withFallback(own.settings, defaults_.settings), serving).front());
    if (feeds) slot.feed = std::make_unique<AnswerFeed>(*slot.reply);
    ctx.slot.abandon.onRequest([reply = slot.reply.get()] { reply->cancel(); });
  }

  LlmDefaults defaults_;
  std::unique_ptr<Generator> generator_;
  std::vector<Slot> slots_;
  StreamChunk chunk_;
};

}  // namespace

Runner llmRunner() {
  return {.create = [](const StageInitContext& init) { return std::make_unique<LlmStage>(init); },
          .inputs = {{"messages", PortKind::kRequest},
                     {.name = "text", .kind = PortKind::kText, .whole = true},
                     {.name = "image", .kind = PortKind::kImage, .whole = true},
                     {.name = "audio", .kind = PortKind::kAudio, .whole = true},
                     {"params", PortKind::kRequest}},
          .outputs = {{"text", PortKind::kText},
                      {"prompt", PortKind::kCodec},
                      {"hidden", PortKind::kHidden},
                      {"tokens", PortKind::kCodec}},
          .needsArtifact = true,
          .checkConfig = readConfig,
          .fillsMemory = true,
          .measure = leastBytes};
}

SharedLlm sharedLlmOf(const Pipeline& pipeline) {
  for (const StageConfig& stage : pipeline.config().stages) {
    if (const auto* llm = dynamic_cast<const LlmStage*>(&pipeline.stage(stage.id))) return llm->shared();
  }
  return {};
}

}  // namespace reprise::pipeline
