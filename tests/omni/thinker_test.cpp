#include "api/answer_feed.h"
#include "api/generator.h"
#include "api/prompt.h"
#include "backends/reference/reference_backend.h"
#include "engine/attachment_features.h"
#include "omni/rig.h"

namespace reprise::testing::omni {
namespace {

// A prompt of text alone has no such rows.
float mediaDifference(std::span<const float> actual, std::span<const float> expected) {
  return actual.empty() && expected.empty() ? 0 : largestDifference(actual, expected);
}

using ::testing::HasSubstr;

struct Thought {
  GenerationResult result;
  std::vector<int32_t> prompt;
  std::vector<float> hidden;
};

class Thinker {
 public:
  explicit Thinker(const RuntimeConfig& config = exactRuntime()) {
    const std::unique_ptr<Backend> backend = makeBackend(config);
    OpenedModel model = openModel(config);
    const MemoryPlan plan = planMemory(model, *backend, config);
    generator = std::make_unique<Generator>(std::move(model), *backend, config, plan);
  }

  std::unique_ptr<Reply> ask(const Generator::Request& request, bool keepsHidden = true) const {
    return std::move(generator->serve(request, {}, {.keepsHidden = keepsHidden}).front());
  }

  static Thought await(const Reply& reply) {
    AnswerFeed feed(reply);
    Thought thought{reply.result(), reply.question().tokens};
    feed.update();
    thought.hidden.assign(feed.hidden().as<float>().begin(), feed.hidden().as<float>().end());
    return thought;
  }

  Thought think(const Generator::Request& request, bool keepsHidden = true) const {
    return await(*ask(request, keepsHidden));
  }

  std::unique_ptr<Generator> generator;
};

Generator::Request hearing(std::vector<float> samples, int rate = 16000) {
  Generator::Request request = Case("short_audio").request();
  request.messages[0].contents[0].pcm = std::make_shared<Audio>(Audio{rate, std::move(samples)});
  return request;
}

class OmniCase : public ::testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(All, OmniCase, ::testing::Values("text", "audio", "short_audio", "image", "mixed"),
                         [](const auto& info) { return info.param; });

TEST_P(OmniCase, TheEncodersGiveTheReferencesFeatures) {
  const Case asked(GetParam());
  const RuntimeConfig config = exactRuntime();
  const OpenedModel model = openModel(config);
  const Prompt prompt = makePrompt(model, asked.request(), {});
  EXPECT_EQ(prompt.tokens, asked.ids("tokens"));
  for (const auto& backend : {makeBackend(config), makeReferenceBackend()}) {
    const std::unique_ptr<AttachmentFeatures> encoders = loadEncoders(model.encoders, *backend, config, {});
    std::vector<float> features;
    MultimodalMetrics metrics;
    for (const AttachmentRun& run : prompt.attachments.runs()) {
      const ValueRows rows = encoders->of(run, {}, metrics);
      for (int row = 0; row < run.count; ++row)
        features.insert(features.end(), rows[row].begin(), rows[row].begin() + 96);
    }
    const float difference = mediaDifference(features, asked.tensor("features"));
    EXPECT_LE(difference, 1e-3) << backend->description();
    RecordProperty(backend->description().substr(0, 3), fmt::format("{:.1e}", difference));
  }
}

TEST_P(OmniCase, TheThinkerGivesTheReferencesAnswerAndHiddenStates) {
  const Case asked(GetParam());
  const Thought thought = Thinker().think(asked.request());
  EXPECT_EQ(thought.prompt, asked.ids("tokens"));
  EXPECT_EQ(thought.result.outputIds, asked.ids("answer"));
  const float difference = mediaDifference(thought.hidden, asked.tensor("hidden"));
  EXPECT_LE(difference, 1e-3);
  RecordProperty("hidden", fmt::format("{:.1e}", difference));
}

// The position of the first token of that kind.
int64_t placeOf(const std::vector<int32_t>& tokens, const char* kind) {
  const int token = readJsonObject(fixture("tiny") / "config.json")["thinker_config"][kind];
  return std::ranges::find(tokens, token) - tokens.begin();
}

void expectReuseUpTo(int64_t position, const Thought& warm, const Thought& cold) {
  EXPECT_GE(warm.result.cache.reusedTokens, position - 4);
  EXPECT_LE(warm.result.cache.reusedTokens, position);
  EXPECT_EQ(warm.hidden, cold.hidden);
  EXPECT_EQ(warm.result.outputIds, cold.result.outputIds);
}

TEST(OmniThinker, ReuseStopsAtTheFirstHiddenStateThatIsNotKnownAndChangesNoBit) {
  const Generator::Request request = Case("mixed").request();
  const Thought cold = Thinker().think(request);
  const Thinker thinker;
  EXPECT_TRUE(thinker.think(request, false).hidden.empty());
  expectReuseUpTo(placeOf(cold.prompt, "image_token_id"), thinker.think(request), cold);
  expectReuseUpTo(std::ssize(cold.prompt), thinker.think(request), cold);
}

TEST(OmniThinker, TheNextTurnReusesTheAttachmentsOfTheOneBefore) {
  const Generator::Request second = Case("mixed").request();
  Generator::Request first = second;
  first.messages.resize(2);
  const Thinker thinker;
  const Thought earlier = thinker.think(first);
  expectReuseUpTo(std::ssize(earlier.prompt), thinker.think(second), Thinker().think(second));
}

TEST(OmniThinker, HiddenStatesServeNoOtherClipTextOrSalt) {
  const Generator::Request request = Case("mixed").request();
  std::vector<Generator::Request> others(3, request);
  std::vector<float> samples = warble(2);
  samples[100] += 0.1F;
  others[0].messages[1].contents[3].pcm = std::make_shared<Audio>(Audio{16000, samples});
  others[1].messages[0].contents[0].content = "Be brisk.";
  others[2].cacheSalt = "other";
  const Thinker thinker;
  thinker.think(request);
  for (const Generator::Request& other : others) {
    thinker.think(other, false);
    const Thought cold = Thinker().think(other);
    const char* firstUnknown = &other == others.data() ? "audio_token_id" : "image_token_id";
    expectReuseUpTo(placeOf(cold.prompt, firstUnknown), thinker.think(other), cold);
  }
}

TEST(OmniThinker, HiddenStatesDependNeitherOnChunksNorOnBatchMatesNorOnPreemption) {
  const std::vector<const char*> names = {"audio", "image", "short_audio", "mixed"};
  RuntimeConfig tight = exactRuntime();
  tight.threads = 2;
  tight.context = 192;
  tight.maxBatch = 4;
  tight.prefillChunk = 7;
  tight.cachePages = 50;
  const Thinker crowded(tight);
  std::vector<Generator::Request> requests;
  std::vector<std::unique_ptr<Reply>> replies;
  for (const char* name : names) {
    Generator::Request& request = requests.emplace_back(Case(name).request());
    request.ignoreEos = true;
    request.maxGenerateLength = 80;
  }
  replies.reserve(requests.size());
  for (const Generator::Request& request : requests) replies.push_back(crowded.ask(request));
  const Thinker alone;
  for (size_t index = 0; index < names.size(); ++index) {
    EXPECT_EQ(Thinker::await(*replies[index]).hidden, alone.think(requests[index]).hidden) << names[index];
  }
  EXPECT_GT(crowded.generator->metrics().generation.preemptions, 0);
}

TEST(OmniThinker, AClipIsCachedByItsSound) {
  const Thinker thinker;
  std::vector<float> samples = warble(1.5);
  const Thought first = thinker.think(hearing(samples), false);
  EXPECT_GE(thinker.think(hearing(samples), false).result.cache.reusedTokens, std::ssize(first.prompt) - 4);
  samples[20000] += 0.1F;
  const Thought other = thinker.think(hearing(samples), false);
  EXPECT_EQ(other.prompt, first.prompt);
  EXPECT_LE(other.result.cache.reusedTokens, 4);
  // 13 for the whole second, and 7 for the half.
  EXPECT_EQ(thinker.generator->metrics().multimodal.totalAudioTokens, 3 * 20);
}

TEST(OmniThinker, RefusesClipsThatItCannotTake) {
  const Thinker thinker;
  const auto refusal = [&](const Generator::Request& request) {
    const std::optional<Error> error = thinker.generator->submit(request).result().error;
    return error ? std::string(error->what()) : "";
  };
  EXPECT_THAT(refusal(hearing(warble(0.01))), HasSubstr("audio 1 is shorter than 13 ms"));
  EXPECT_EQ(refusal(hearing(warble(0.013))), "");
  EXPECT_THAT(refusal(hearing(warble(21))), HasSubstr("the context holds 256"));
  EXPECT_THAT(refusal(hearing(std::vector<float>(1000 * 600), 1000)), HasSubstr("longer than 2 minutes"));
  EXPECT_THAT(refusal(hearing({0, NAN})), HasSubstr("not finite"));

  Generator::Request typed = hearing(warble(0.5));
  typed.messages[0].contents.push_back({"text", "<|audio_pad|>"});
  EXPECT_EQ(refusal(typed), "");
  typed.applyChatTemplate = false;
  EXPECT_THAT(refusal(typed), HasSubstr("audio tokens do not match its clips"));
}

}  // namespace
}  // namespace reprise::testing::omni
