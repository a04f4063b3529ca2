#include <gmock/gmock.h>

#include "api/allocation_counter.h"
#include "pipeline/watched_stage.h"
#include "support/expect_error.h"
#include "support/temp_dir.h"
#include "video/tiny_h3.h"

namespace reprise::pipeline::testing {
namespace {

using reprise::testing::failsWith;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

class VideoStages : public TinyH3 {
 protected:
  Result ask(const Json& params, const std::vector<std::string>& ports = {"denoiser:video_latents"}) {
    return run({{"text", textValue(prompt)}, {"params", jsonValue(params.dump())}}, ports);
  }

  static std::string errorOf(const Result& result) { return result.error ? result.error->what() : "none"; }

  // A copy of the model, with one setting changed.
  PipelineConfig edited(const std::string& file, const std::string& key, const Json& value) {
    const std::filesystem::path copy = temp.path() / key;
    std::filesystem::copy(folder, copy, std::filesystem::copy_options::recursive);
    Json config = readJsonObject(copy / file);
    config[Json::json_pointer("/" + key)] = value;
    temp.write(copy / file, config.dump());
    return knownPipeline(copy, facts["params"].dump()).value();
  }

  reprise::testing::TempDir temp;
};

TEST_F(VideoStages, ARequestMayBeSmallerThanTheStagesAndKeepsNoTraceOfTheOneBefore) {
  load(whole({{"height", 32}, {"width", 48}, {"num_frames", 130}, {"num_inference_steps", 5}}));
  const Result larger = ask({{"height", 32}, {"width", 16}, {"num_inference_steps", 2}}, {"video_decoder:frames"});
  EXPECT_EQ(errorOf(larger), "none");
  EXPECT_EQ(got["video_decoder:frames"].value().shape, Shape({141, 32, 16, 3}));
  ask(facts["params"]);
  expectClose("denoiser:video_latents", "video_latents");
}

TEST_F(VideoStages, WithNoSeedItDrawsOneAndReportsIt) {
  load(whole({{"height", 8}, {"width", 8}, {"num_inference_steps", 2}}));
  const Json seed = ask(Json::object()).diagnostics()["denoiser"]["seed"];
  const Chunk first = got["denoiser:video_latents"];
  ask(Json::object());
  EXPECT_NE(got["denoiser:video_latents"].bytes, first.bytes);
  ask({{"seed", seed}});
  EXPECT_EQ(got["denoiser:video_latents"].bytes, first.bytes);
}

TEST_F(VideoStages, ACancelStopsTheStepThatItMeetsAndTheNextRequestIsUnharmed) {
  int steps = 0;
  load(whole(facts["params"]), watching({"denoiser"}, [&](const auto& members, auto& statuses, IStage& inner) {
         if (++steps == 2) pipeline->cancel(running);
         inner.stepCohort(members, statuses);
       }));
  const Result result = ask(Json::object(), {"video_decoder:frames"});
  EXPECT_EQ(result.reason, FinishReason::kCancelled);
  EXPECT_EQ(steps, 2);
  EXPECT_EQ(result.diagnostics()["denoiser"]["steps_done"], 1);
  EXPECT_TRUE(got["video_decoder:frames"].bytes.empty());
  ask(Json::object());
  expectClose("denoiser:video_latents", "video_latents");
}

TEST_F(VideoStages, LoadingCanBeStopped) {
  int calls = 0;
  shared.onLoad = [&](uint64_t /*done*/, uint64_t /*total*/) { return ++calls < 3; };
  EXPECT_THAT([&] { load(whole(facts["params"])); }, failsWith(ErrorKind::kIo, "text_encoder", "stopped"));
  EXPECT_EQ(calls, 3);
}

TEST_F(VideoStages, NoStepAllocates) {
  const reprise::testing::AllocationCounter counter;
  int64_t allocations = 0;
  load(whole(facts["params"]),
       watching({"text_encoder", "denoiser", "video_decoder"}, [&](const auto& members, auto& statuses, IStage& inner) {
         const int64_t before = counter.count();
         inner.stepCohort(members, statuses);
         allocations += counter.count() - before;
       }));
  EXPECT_EQ(errorOf(ask(Json::object(), {"video_decoder:frames"})), "none");
  EXPECT_EQ(allocations, 0);
}

TEST_F(VideoStages, SoundAloneDecodesNoFrames) {
  load(whole(facts["params"]));
  EXPECT_THAT(ask(Json::object(), {"audio_decoder:pcm"}).route.stages,
              ElementsAre("text_encoder", "denoiser", "audio_decoder"));
}

TEST_F(VideoStages, ABadRequestIsRefusedWithItsCauseBeforeAnyStep) {
  load(whole(facts["params"]));
  const std::vector<std::pair<Json, std::string>> cases = {
      {{{"height", 20}, {"width", 40}}, "multiples of 8, such as 40 and 24"},
      {{{"height", 24}}, "Give both"},
      {{{"height", 32}, {"width", 8}}, "height is 32, but the stage was loaded for at most 24"},
      {{{"num_frames", 107}}, "from 108 to 345"},
      {{{"num_frames", 125}}, "num_frames is 141"},
      {{{"num_inference_steps", 1}}, "from 2 to"},
      {{{"num_inference_steps", 5}}, "at most 4"},
      {{{"seed", "one"}}, "seed"}};
  for (const auto& [params, words] : cases) {
    const Result result = ask(params);
    EXPECT_THAT(errorOf(result), HasSubstr(words));
    for (const StageTiming& stage : result.stages) EXPECT_EQ(stage.steps, 0) << words;
  }
  const auto say = [&](const std::string& text) {
    return errorOf(run({{"text", textValue(text)}}, {"denoiser:video_latents"}));
  };
  EXPECT_THAT(say(""), HasSubstr("the prompt is empty"));
  EXPECT_THAT(say(std::string(321, '~')), HasSubstr("321 tokens, but the context holds 320"));
  EXPECT_THAT(say(std::string(1 << 20, '~')), HasSubstr("too many tokens"));
}

TEST_F(VideoStages, InputsOfAnotherShapeAreRefused) {
  const Expected latents("video_latents");
  load(only("denoiser"));
  EXPECT_THAT(errorOf(run({{"hidden", latents.value()}}, {"denoiser:video_latents"})), HasSubstr("[tokens, 32]"));
  load(only("video_decoder"));
  const auto decode = [&](Shape shape) {
    PortValue value = latents.value();
    value.shape = shape;
    return errorOf(run({{"latents", value}}, {"video_decoder:frames"}));
  };
  EXPECT_THAT(decode({8, 6, 10, 6}), HasSubstr("5 n + 2 frames"));
  EXPECT_THAT(decode({2, 6, 10, 6}), HasSubstr("5 n + 2 frames"));
  EXPECT_THAT(decode({7, 10, 6, 6}), HasSubstr("at most 40 by 24"));
  EXPECT_EQ(decode({7, 1, 1, 6}), "none");
}

TEST_F(VideoStages, SettingsThatWouldGiveAWrongClipAreRefused) {
  const auto loading = [&](const std::string& file, const std::string& key, const Json& value) {
    return [this, config = edited(file, key, value)] { load(config); };
  };
  EXPECT_THAT(loading("scheduler/scheduler_config.json", "stochastic_sampling", true),
              failsWith(ErrorKind::kUnsupported, "stochastic_sampling"));
  EXPECT_THAT(loading("vae/config.json", "clip_length", 33), failsWith(ErrorKind::kUnsupported, "clip_length", "17"));
  EXPECT_THAT(loading("transformer/config.json", "patch_size", {2, 2, 2}),
              failsWith(ErrorKind::kUnsupported, "patch_size"));
  EXPECT_THAT(loading("transformer/config.json", "ffn_dim", 64),
              failsWith(ErrorKind::kInvalidInput, "ff.net.0.proj.weight", "[192, 64]"));
  EXPECT_THAT(
      [&] {
        whole({{"steps", 4}});
      },
      failsWith(ErrorKind::kInvalidInput, "params.steps", "num_inference_steps"));
  EXPECT_THAT([&] { whole({{"top_k", 4}}); }, failsWith(ErrorKind::kInvalidInput, "no use for top_k", "--seed"));
  EXPECT_THAT(
      [&] {
        load(whole({{"height", 8}, {"width", 8}, {"tile_size", 64}}));
      },
      failsWith(ErrorKind::kInvalidInput, "tile_overlap"));
  EXPECT_THAT([&] { load(whole({{"height", 4096}, {"width", 4096}})); }, failsWith(ErrorKind::kCapacity, "131,072"));
}

}  // namespace
}  // namespace reprise::pipeline::testing
