#include <fmt/core.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <functional>
#include <future>
#include <optional>
#include <ostream>
#include <string>
#include <utility>
#include <vector>

#include "api/allocation_counter.h"
#include "api/image_requests.h"
#include "api/prompt.h"
#include "api/reply.h"
#include "api/watched_generator.h"

namespace reprise::testing {
namespace {

struct Kind {
  const char* name;
  const char* family;
  int window = 0;
};

void PrintTo(const Kind& kind, std::ostream* out) { *out << kind.name; }

class ImageCache : public ::testing::TestWithParam<Kind> {
 protected:
  static RuntimeConfig configOf(const Kind& kind) {
    RuntimeConfig config = seeing(kind.family);
    config.window = kind.window;
    return config;
  }

  // Where the tokens of a request's last image start and end.
  std::pair<int, int> lastImageOf(const Request& request) const {
    const Prompt prompt = makePrompt(openModel(config), request, request);
    const auto runs = prompt.attachments.runs();
    return {runs[runs.size() - runs.back().attachment->layout.steps].first, runs.back().end()};
  }

  RuntimeConfig config = configOf(GetParam());
  ColdAnswers cold{config};
  const Request first = fromParts({text("Look: "), picture(), text("What is it?")});
  const Request second = fromParts({text("Look: "), picture(), text("How large is it?")});
};

INSTANTIATE_TEST_SUITE_P(Layers, ImageCache,
                         ::testing::Values(Kind{"Tiles", "smolvlm"}, Kind{"Grid", "qwen3_vl"},
                                           Kind{"Window", "qwen3_vl", 9}, Kind{"Hybrid", "qwen3_5"}),
                         ::testing::PrintToStringParamName());

TEST_P(ImageCache, AnswersASecondQuestionWithoutTheEncoder) {
  // This policy keeps no window but those of the automatic points.
  config.blockReuseConfig.policy = BlockReusePolicy::kPerRequest;
  LLMInferenceRuntime runtime(config);
  cold.check(runtime, first);
  // Its features push out those of the first.
  cold.check(runtime, fromParts({picture(1), picture(2), picture(3)}));
  EXPECT_GE(cold.check(runtime, second).cache.reusedTokens, lastImageOf(second).second);
  const MultimodalMetrics metrics = runtime.getMultimodalMetrics();
  EXPECT_EQ(metrics.totalImages, 5);
  EXPECT_EQ(metrics.encodedImages, 4);
}

TEST_P(ImageCache, MissesFromAnotherImageOfTheSameSizeOrTheSamePixelsInAnotherShape) {
  LLMInferenceRuntime runtime(config);
  const auto showing = [](Image image) {
    return fromParts({picture(1), text(" and "), frame(std::move(image)), text("What is it?")});
  };
  // Both shapes are scaled to the same grid, so that the prompts' tokens are equal.
  const Image image = testPicture(81, 80);
  Image changed = image;
  changed.rgb[3 * (81 * 40 + 40)] ^= 0x80;
  const GenerationResult original = cold.check(runtime, showing(image));
  const int start = lastImageOf(showing(image)).first;
  for (const Image& other : {changed, Image{80, 81, image.rgb}}) {
    const GenerationResult result = cold.check(runtime, showing(other));
    ASSERT_EQ(result.inputTokenCount, original.inputTokenCount);
    EXPECT_LE(result.cache.reusedTokens, start);
    EXPECT_GE(result.cache.reusedTokens, lastImageOf(fromParts({picture(1)})).second);
    if (result.cache.mode != CacheReport::Mode::kHybrid) {
      EXPECT_EQ(result.cache.reason, "prompt diverged at token " + std::to_string(start));
    }
    // The answer lies beyond the reach of a narrow window.
    EXPECT_TRUE(config.window > 0 || logprobsOf(result) != logprobsOf(original));
  }
  EXPECT_EQ(cold.check(runtime, showing(image)).cache.computedTokens, 1);
}

TEST_P(ImageCache, GoesOnWithAConversationThatAddsAnImage) {
  LLMInferenceRuntime runtime(config);
  cold.check(runtime, first);
  Request next = first;
  next.messages.push_back({"assistant", {text("A slope.")}});
  next.messages.push_back({"user", {picture(1), text("And this?")}});
  EXPECT_GT(cold.check(runtime, next).cache.reusedTokens, lastImageOf(first).second);
  EXPECT_EQ(runtime.getMultimodalMetrics().encodedImages, 2);
}

TEST_P(ImageCache, HitsFromDiskAfterARestart) {
  const TempDir folder;
  config.cacheDir = folder.path().string();
  {
    LLMInferenceRuntime earlier(config);
    cold.check(earlier, first);
  }
  LLMInferenceRuntime runtime(config);
  const CacheReport report = cold.check(runtime, second).cache;
  EXPECT_EQ(report.source, CacheReport::Source::kDisk);
  EXPECT_GE(report.reusedTokens, lastImageOf(second).second);
  EXPECT_EQ(runtime.getMultimodalMetrics().encodedImages, 0);
  const Request other = fromParts({text("Look: "), picture(1), text("What is it?")});
  EXPECT_LE(cold.check(runtime, other).cache.reusedTokens, lastImageOf(other).first);
}

TEST_P(ImageCache, GivesTheColdAnswersInABatchThatIsPreempted) {
  config.context = 160;
  config.cachePages = GetParam().window > 0 ? 10 : 64;
  const auto generator = watchedGenerator(config, [](const StepInputs& /*inputs*/) {});
  std::vector<Request> requests;
  for (int i = 0; i < 6; ++i) {
    requests.push_back(i == 3 ? fromUser("No image", 70) : fromParts({picture(i % 4), text(std::to_string(i))}, 70));
  }
  std::vector<const Request*> together(requests.size());
  std::ranges::transform(requests, together.begin(), [](const Request& request) { return &request; });
  const std::vector<RequestHandle> handles = generator->submitTogether(together, {});
  for (size_t i = 0; i < requests.size(); ++i) cold.expectEqual(requests[i], handles[i].result());
  // A window never grows.
  EXPECT_TRUE(GetParam().window > 0 || generator->metrics().generation.preemptions > 0);
}

TEST_P(ImageCache, ReusesThePartOfAnImageThatCameBeforeACancel) {
  std::promise<RequestHandle*> submitted;
  int imageSteps = 0;
  const auto generator = watchedGenerator(config, [&](const StepInputs& inputs) {
    const bool text = inputs.featuresOfRow(0) == nullptr && inputs.featuresOfRow(inputs.rows() - 1) == nullptr;
    if (!inputs.outputRows().empty() || text || inputs.positions()[0] == 0) return;
    if (++imageSteps == 2) submitted.get_future().get()->cancel();
  });
  RequestHandle handle = generator->submit(first);
  submitted.set_value(&handle);
  ASSERT_EQ(handle.result().finishReason, FinishReason::kCancelled);
  const auto [start, end] = lastImageOf(first);
  const int reused = cold.check(*generator, first).cache.reusedTokens;
  EXPECT_GT(reused, start);
  EXPECT_LT(reused, end);
  EXPECT_EQ(generator->metrics().multimodal.encodedImages, 1);
}

TEST_P(ImageCache, PinsASystemPromptTogetherWithItsImage) {
  config.maxBatch = 8;
  LLMInferenceRuntime runtime(config);
  const auto instructed = [](int variant, Part question) {
    Request request = fromParts({std::move(question)});
    request.messages.insert(request.messages.begin(), {"system", {text("The map: "), picture(variant)}});
    request.saveSystemPromptKVCache = true;
    return request;
  };
  for (const int variant : {0, 1, 0}) {
    const Request request = instructed(variant, text("Where?"));
    EXPECT_GE(cold.check(runtime, request).cache.reusedTokens, lastImageOf(request).second);
  }
  cold.check(runtime, instructed(0, picture(2)));
  EXPECT_EQ(runtime.listSystemPromptKVCaches().size(), 2);
  EXPECT_EQ(runtime.getMultimodalMetrics().encodedImages, 3);
}

TEST_P(ImageCache, ChangesNoBitUnderPenaltiesAndDrafters) {
  Request request = fromParts({picture(), text("abab abab abab")}, 24);
  request.repetitionPenalty = 0.7F;
  request.frequencyPenalty = 0.1F;
  for (const std::string& draft : {std::string("ngram"), config.model}) {
    config.draft = draft;
    config.draftTokens = 3;
    LLMInferenceRuntime runtime(config);
    EXPECT_GT(cold.check(runtime, request).speculation.drafted, 0) << draft;
    EXPECT_EQ(cold.check(runtime, request).cache.computedTokens, 1);
  }
}

TEST_P(ImageCache, AllocatesNothingInTheDecodeStepsThatFollow) {
  const AllocationCounter counter;
  std::vector<int64_t> counts;
  counts.reserve(1000);
  config.draft = "none";
  const auto generator =
      watchedGenerator(config, [&](const StepInputs& /*inputs*/) { counts.push_back(counter.count()); });
  ASSERT_FALSE(generator->submit(fromParts({picture(), text("Hi")}, 41)).result().error);
  EXPECT_EQ(counts.back(), counts[counts.size() - 40]);
}

// No head was made for the tiny vision models, so a text model borrows an encoder, and gives up a token for it.
TEST(ImageHeads, DraftAndReuseWithTheColdBits) {
  using Case = std::array<const char*, 4>;
  for (const auto& [model, draft, encoder, token] :
       {Case{"../heads/mtp_dense", "mtp", "qwen3_5", "<|image_pad|>"},
        Case{"llama", REPRISE_FIXTURES "/heads/eagle_speculators", "smolvlm", "<image>"}}) {
    const EditedModel edited(model);
    for (const char* file : {"tokenizer.json", "tokenizer_config.json"}) {
      while (edited.read(file).find("<|endoftext|>") != std::string::npos) edited.replace(file, "<|endoftext|>", token);
    }
    RuntimeConfig config = seeing(encoder);
    config.multimodalDir = std::exchange(config.model, edited.path());
    config.draft = draft;
    config.draftTokens = 2;
    LLMInferenceRuntime runtime(config);
    ColdAnswers cold(config);
    EXPECT_GT(cold.check(runtime, fromParts({picture(), text("What is it?")}, 12)).speculation.drafted, 0) << draft;
    const GenerationResult second = cold.check(runtime, fromParts({picture(), text("How large?")}, 12));
    EXPECT_GT(second.cache.reusedTokens, second.inputTokenCount / 2) << draft;
    EXPECT_EQ(runtime.getMultimodalMetrics().encodedImages, 1) << draft;
    cold.check(runtime, fromParts({picture(1), text("How large?")}, 12));
  }
}

TEST(ImageAdapters, ChangeTheAnswerAndKeepTheirOwnState) {
  const TempDir adapter;
  adapter.write("adapter_config.json",
                R"({"peft_type": "LORA", "r": 1, "lora_alpha": 1, "target_modules": ["q_proj"]})");
  const std::string header =
      fmt::format(R"({{"{0}A.weight": {{"dtype": "F32", "shape": [1, 96], "data_offsets": [0, 384]}},
      "{0}B.weight": {{"dtype": "F32", "shape": [96, 1], "data_offsets": [384, 768]}}}})",
                  "base_model.model.model.text_model.layers.0.self_attn.q_proj.lora_");
  // Four bytes of '>' are the number 0.186.
  const uint64_t size = header.size();
  adapter.write("adapter_model.safetensors",
                std::string(reinterpret_cast<const char*>(&size), sizeof size) + header + std::string(768, '>'));
  RuntimeConfig config = seeing("smolvlm");
  config.loraWeightsMap = {{"a", adapter.path().string()}};
  LLMInferenceRuntime runtime(config);
  ColdAnswers cold(config);
  Request request = fromParts({picture(), text("What is it?")});
  const GenerationResult base = cold.check(runtime, request);
  request.loraWeightsName = "a";
  const GenerationResult adapted = cold.check(runtime, request);
  EXPECT_EQ(adapted.cache.reusedTokens, 0);
  EXPECT_NE(logprobsOf(adapted), logprobsOf(base));
  EXPECT_EQ(cold.check(runtime, request).cache.computedTokens, 1);
}

TEST(ImageScores, OfAPromptAreThoseOfAnAnswer) {
  const auto generator = watchedGenerator(seeing("qwen3_vl"), [](const StepInputs& /*inputs*/) {});
  const auto replyTo = [&](const char* words, bool scores) {
    Request request = fromParts({picture(), text(words)}, 1);
    request.applyChatTemplate = false;
    request.logitBias = {{idOf('#'), 100}};
    std::unique_ptr<Reply> reply = std::move(generator->serve(request, {}, {.scorePrompt = scores}).front());
    EXPECT_FALSE(reply->result().error);
    return reply;
  };
  const float answered = replyTo("#", false)->logprob(0);
  const auto scored = replyTo("##", true);
  EXPECT_EQ(scored->promptScore(scored->question().tokens.size() - 1).logprob, answered);
}

TEST(ImageKeys, MissForAnyChangeOfTheEncoder) {
  const TempDir folder;
  const EditedModel encoder("../vision/smolvlm");
  const Request request = fromParts({picture(), text("What is it?")}, 1);
  const auto encodes = [&] {
    RuntimeConfig config = seeing("smolvlm");
    config.cacheDir = folder.path().string();
    config.multimodalDir = encoder.path();
    LLMInferenceRuntime runtime(config);
    ColdAnswers(config).check(runtime, request);
    return runtime.getMultimodalMetrics().encodedImages > 0;
  };
  EXPECT_TRUE(encodes());
  EXPECT_FALSE(encodes());
  encoder.replace("preprocessor_config.json", "0.25", "0.35");
  EXPECT_TRUE(encodes());
  std::string weights = encoder.read("model.safetensors");
  weights[weights.size() - 4] ^= 1;
  encoder.write("model.safetensors", weights);
  EXPECT_TRUE(encodes());
  EXPECT_FALSE(encodes());
}

TEST(ImageFeatures, ServeAnotherPromptButNeitherAnotherSaltNorABypass) {
  LLMInferenceRuntime runtime(seeing("qwen3_vl"));
  ColdAnswers cold(seeing("qwen3_vl"));
  const auto encodes = [&](const char* before, const std::function<void(Request&)>& change) {
    Request request = fromParts({text(before), picture()});
    change(request);
    const int64_t earlier = runtime.getMultimodalMetrics().encodedImages;
    cold.check(runtime, request);
    return runtime.getMultimodalMetrics().encodedImages > earlier;
  };
  const auto nothing = [](Request& /*request*/) {};
  const auto bypass = [](Request& request) { request.contextCacheLookupPolicy = ContextCacheLookupPolicy::kBypass; };
  EXPECT_TRUE(encodes("a", bypass));
  EXPECT_TRUE(encodes("a", bypass));
  EXPECT_TRUE(encodes("a", nothing));
  EXPECT_FALSE(encodes("other words", nothing));
  EXPECT_TRUE(encodes("a", [](Request& request) { request.cacheSalt = "tenant"; }));
}

TEST(ImageSteps, ThatFailEndTheirOwnRequestAlone) {
  RuntimeConfig config = seeing("smolvlm");
  config.draft = "none";
  int tiles = 0;
  const auto generator = watchedGenerator(config, [&](const StepInputs& inputs) {
    if (inputs.outputRows().size() > 2 && ++tiles == 2) throw Error(ErrorKind::kInternal, "the device is lost.");
  });
  const Request requests[] = {fromUser("Hi", 40), fromParts({picture()})};
  const std::vector<RequestHandle> handles = generator->submitTogether(std::array{&requests[0], &requests[1]}, {});
  EXPECT_STREQ(handles[1].result().error.value().what(), "the device is lost.");
  ColdAnswers cold(config);
  cold.expectEqual(requests[0], handles[0].result());
  cold.check(*generator, requests[1]);
}

TEST(ImageSteps, LetAShortPromptPassALongImage) {
  RuntimeConfig config = seeing("smolvlm");
  config.prefillChunk = 64;
  config.imageMaxTokens = 0;
  config.draft = "none";
  int tiles = 0;
  std::optional<int> tilesBeforeAnswer;
  std::optional<RequestHandle> passing;
  std::promise<void> submitted;
  const std::shared_future<void> ready = submitted.get_future();
  const auto generator = watchedGenerator(config, [&](const StepInputs& inputs) {
    ready.wait();
    // The encoder's steps have rows of features as their outputs, and no answer has more than one.
    if (inputs.outputRows().size() > 2) ++tiles;
    if (!tilesBeforeAnswer && passing->finished()) tilesBeforeAnswer = tiles;
  });
  const Request requests[] = {fromParts({frame(testPicture(100, 100))}, 1), fromUser("Hi", 3)};
  std::vector<RequestHandle> handles = generator->submitTogether(std::array{&requests[0], &requests[1]}, {});
  passing = std::move(handles[1]);
  submitted.set_value();
  ASSERT_FALSE(handles[0].result().error);
  EXPECT_EQ(tiles, 17);
  EXPECT_THAT(tilesBeforeAnswer, ::testing::Optional(::testing::Le(5)));
}

}  // namespace
}  // namespace reprise::testing
