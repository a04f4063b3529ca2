#include <gmock/gmock.h>

#include <filesystem>

#include "base/files.h"
#include "media/wav.h"
#include "pipeline/rig.h"
#include "pipeline/video_file.h"
#include "support/expect_error.h"
#include "support/temp_dir.h"

namespace reprise::pipeline::testing {
namespace {

using ::reprise::testing::failsWith;
using ::testing::ElementsAre;

// The reader comes before the stage that it reads.
constexpr const char* kFile = R"({
  "schema_version": 1,
  "label": "é",
  "stages": [
    {"id": "speak", "runner": "strict", "artifact": "hf:some/voices", "kind": "iterative", "stream_lane": 1,
     "inputs": [{"name": "text", "from": "think:words"}],
     "emits": [{"id": "sound", "binding": "pcm", "kind": "audio", "transport": "chunk_stream"}]},

    {"id": "think", "runner": "any", "artifact": "models/one", "max_batch": 4, "max_seq": 64, "config": {"b": 1, "a": 2},
     "inputs": [{"name": "in", "from": "request:text", "on_missing": "prune"}],
     "emits": [{"id": "words", "kind": "text", "transport": "chunk_stream", "terminal": true}]}
  ],
  "terminals": ["speak:sound"]
})";

class PipelineFile : public ::testing::Test {
 protected:
  PipelineFile() {
    const auto create = [this](const StageInitContext&) {
      ++loads;
      return std::make_unique<ScriptedStage>(script);
    };
    runners["any"] = {.create = create};
    runners["strict"] = {.create = create,
                         .inputs = {{"text", PortKind::kText, true}, {"params", PortKind::kRequest}},
                         .outputs = {{"pcm", PortKind::kAudio}},
                         .needsArtifact = true,
                         .checkConfig =
                             [](const Json& config) {
                               if (!config.empty()) throw Error(ErrorKind::kInvalidInput, "no settings");
                             },
                         .fetch =
                             [this](const std::string& name, const Json&, const DownloadWatcher&) {
                               fetched.push_back(name);
                               return folder.path();
                             }};
  }
  PipelineConfig read(std::string_view bytes) { return readPipelineFile(folder.write("in/p.json", bytes), runners); }
  PipelineConfig readWith(const char* pointer, const Json& value) {
    Json json = Json::parse(kFile);
    json[Json::json_pointer(pointer)] = value;
    return read(json.dump());
  }

  reprise::testing::TempDir folder;
  Script script;
  Runners runners;
  int loads = 0;
  Strings fetched;
  SharedResources shared;
};

TEST_F(PipelineFile, GivesEveryKeyAndLoadsNothing) {
  const PipelineConfig config = read(kFile);
  EXPECT_EQ(config.folder, folder.path() / "in");
  EXPECT_THAT(config.terminals, ElementsAre("speak:sound"));
  const StageConfig& speak = config.stages.at(0);
  EXPECT_EQ(speak.kind, StageKind::kIterative);
  EXPECT_EQ(speak.streamLane, 1);
  EXPECT_EQ(speak.maxBatch, 1);
  EXPECT_EQ(speak.inputs.at(0).onMissing, OnMissing::kFail);
  EXPECT_EQ(speak.emits.at(0).binding, "pcm");
  EXPECT_EQ(speak.emits.at(0).kind, PortKind::kAudio);
  const StageConfig& think = config.stages.at(1);
  EXPECT_EQ(think.maxBatch, 4);
  EXPECT_EQ(think.maxSeq, 64);
  EXPECT_EQ(think.config, R"({"b":1,"a":2})");
  EXPECT_EQ(think.inputs.at(0).onMissing, OnMissing::kPrune);
  EXPECT_TRUE(think.emits.at(0).terminal);
  EXPECT_EQ(loads, 0);
  EXPECT_THAT(fetched, ElementsAre());
}

TEST_F(PipelineFile, ReadsAlikeWithABomCrlfOrInUtf16) {
  std::string crlf;
  std::string utf16 = "\xFF\xFE";
  for (const char byte : std::string_view(kFile)) {
    crlf += byte == '\n' ? "\r\n" : std::string(1, byte);
    if (byte != '\xC3') utf16 += {byte == '\xA9' ? '\xE9' : byte, '\0'};
  }
  for (const std::string& bytes : {"\xEF\xBB\xBF" + std::string(kFile), crlf, utf16}) {
    const PipelineConfig config = read(bytes);
    EXPECT_EQ(config.label, "é");
    EXPECT_EQ(config.stages.size(), 2);
  }
}

TEST_F(PipelineFile, RefusalsNameTheStageTheKeyAndTheValue) {
  struct Refusal {
    const char* pointer;
    Json value;
    std::array<const char*, 3> words;
  };
  const std::vector<Refusal> refusals = {
      {"/extra", 5, {"p.json", "extra", "5"}},
      {"/schema_version", 2, {"schema_version", "1", "2"}},
      {"/stages", Json::array(), {"number of stages", "0", "64"}},
      {"/stages/0/max_bach", 7, {"\"speak\"", "max_bach", "7"}},
      {"/stages/0/inputs/0/form", "x", {"\"speak\"", "inputs[0].form", "\"x\""}},
      {"/stages/0/emits/0/knd", "y", {"\"speak\"", "emits[0].knd", "\"y\""}},
      {"/stages/0/runner", "pipper", {"\"speak\"", "runner is \"pipper\"", "any, strict"}},
      {"/stages/0/id", "think", {"\"think\"", "id", "duplicate"}},
      {"/stages/0/id", "request", {"\"request\"", "id", "own fields"}},
      {"/stages/0/id", "a:b\n", {"id", "a:b\\", "letters"}},
      {"/stages/0/id", 3, {"stages[0].id", "a string", "3"}},
      {"/stages/0/kind", "gpu", {"\"speak\"", "kind must be one of host", "gpu"}},
      {"/stages/0/max_batch", 0, {"\"speak\"", "max_batch is 0", "256"}},
      {"/stages/0/max_seq", "long", {"\"speak\"", "max_seq", "long"}},
      {"/stages/0/stream_lane", 64, {"\"speak\"", "stream_lane is 64", "63"}},
      {"/stages/0/config", Json{{"a", 1}}, {"\"speak\"", "no settings", ""}},
      {"/stages/0/inputs/0/from", "think:text", {"\"speak\"", "inputs[0].from", "\"think:text\""}},
      {"/stages/0/inputs/0/from", "nobody:words", {"\"speak\"", "\"nobody:words\"", "think:words"}},
      {"/stages/0/inputs/0/on_missing", "drop", {"\"speak\"", "on_missing", "drop"}},
      {"/stages/0/inputs/0/name", "txt", {"\"speak\"", "inputs[0].name is \"txt\"", "text, params"}},
      {"/stages/0/inputs", Json::array(), {"\"speak\"", "inputs lacks \"text\"", "strict"}},
      {"/stages/0/emits/0/kind", "text", {"\"speak\"", "emits[0].kind is \"text\"", "audio"}},
      {"/stages/1/emits/0/kind", "codec", {"\"speak\"", "\"think:words\"", "carries codec"}},
      {"/stages/1/inputs/0/from",
       "speak:sound",
       {"\"think\"", "\"speak:sound\"", "cycle: speak reads think reads speak"}},
      {"/stages/1/inputs/0/from", "think:words", {"\"think\"", "inputs[0].from", "cycle"}},
      {"/stages/1/emits/0/transport", "host_value", {"\"speak\"", "host_value", "chunk_stream"}},
      {"/stages/1/artifact", "/models/one", {"\"think\"", "artifact is \"/models/one\"", "absolute"}},
      {"/stages/1/artifact", "a/../../one", {"\"think\"", "artifact is \"a/../../one\"", "leaves"}},
      {"/stages/1/artifact", "hf:../one", {"\"think\"", "hf:../one", "no hub name"}},
      {"/stages/0/artifact", "", {"\"speak\"", "artifact is missing", "strict"}},
      {"/terminals/0", "speak:pcm", {"terminals[0]", "\"speak:pcm\"", "speak:sound"}}};
  for (const Refusal& refusal : refusals) {
    EXPECT_THAT([&] { readWith(refusal.pointer, refusal.value); },
                failsWith(ErrorKind::kInvalidInput, refusal.words[0], refusal.words[1], refusal.words[2]))
        << refusal.pointer;
  }
  EXPECT_THAT([&] { read("{\n  \"stages\": [,"); }, failsWith(ErrorKind::kInvalidInput, "p.json", "line 2"));
  EXPECT_THROW(read(std::string((1 << 20) + 1, ' ') + kFile), Error);
}

TEST_F(PipelineFile, ALinkMayNotLeadOutOfItsFolder) {
  folder.write("in/models/two/file", "");
  std::filesystem::create_directory_symlink(folder.path(), folder.path() / "in/models/one");
  EXPECT_THAT([&] { read(kFile); }, failsWith(ErrorKind::kInvalidInput, "models/one", "leaves"));
  EXPECT_EQ(readWith("/stages/1/artifact", "models/../models/two").stages.size(), 2);
}

TEST_F(PipelineFile, NoStageLoadsUntilTheStructureIsRightAndEveryArtifactIsThere) {
  PipelineConfig config = read(kFile);
  EXPECT_THAT([&] { Pipeline(config, shared, runners); }, failsWith(ErrorKind::kNotFound, "\"think\"", "models/one"));
  folder.write("in/models/one/file", "");
  config.terminals = {"speak:nothing"};
  EXPECT_THAT([&] { Pipeline(config, shared, runners); }, failsWith(ErrorKind::kInvalidInput, "speak:nothing"));
  EXPECT_EQ(loads, 0);

  const Pipeline pipeline(read(kFile), shared, runners);
  EXPECT_EQ(loads, 2);
  EXPECT_THAT(fetched, ElementsAre("some/voices"));
}

TEST_F(PipelineFile, ASingleStageReadsTheFieldsOfItsInputsNames) {
  script.step = [](Context& ctx) {
    const std::vector<float> samples(ctx.in.at("text").rows());
    ctx.out.send("pcm", audioValue(samples, 8000));
    return ctx.in.find("params") == nullptr ? StageStatus::kDone : StageStatus::kFailed;
  };
  Pipeline pipeline(singleStage("strict", "some/voices", "{}", runners), shared, runners);
  Asking asking;
  asking.request.portSinks["strict:pcm"] = &asking.sink;
  const RequestId id = pipeline.submit(asking.request);
  pipeline.run();
  EXPECT_EQ(errorOf(pipeline.take(id)), "");
  EXPECT_EQ(asking.sink.read().samples().size(), 5);
}

// Two frames of 17 by 16 pixels: red, and then blue.
std::vector<uint8_t> twoFrames() {
  constexpr size_t kPixels = size_t{17} * 16;
  std::vector<uint8_t> rgb(2 * kPixels * 3);
  for (size_t pixel = 0; pixel < 2 * kPixels; ++pixel) rgb[3 * pixel + (pixel < kPixels ? 0 : 2)] = 255;
  return rgb;
}

TEST(VideoFile, AFolderGetsAFileForEachFrame) {
  const reprise::testing::TempDir folder;
  const std::vector<uint8_t> rgb = twoFrames();
  const PortValue frames = imageValue(rgb, 17, 16);
  VideoFile video(folder.path() / "frames");
  video.write(frames);
  EXPECT_EQ(readFile(folder.path() / "frames/frame-000002.ppm", 1 << 20),
            "P6\n17 16\n255\n" + std::string(frames.slice(1, 1).text()));
}

TEST(VideoFile, AnMp4PlaysBackItsFrames) {
  if (!hasProgram("ffmpeg")) GTEST_SKIP() << "ffmpeg is not installed";
  const reprise::testing::TempDir folder;
  const std::vector<uint8_t> rgb = twoFrames();
  VideoFile video(folder.path() / "out.mp4");
  for (const int frame : {0, 1}) video.write(imageValue(rgb, 17, 16, 10).slice(frame, 1));
  video.commit();
  const std::string decoded = runProgram({"ffmpeg", "-i", "pipe:0", "-pix_fmt", "rgb24", "-f", "rawvideo", "pipe:1"},
                                         readFile(folder.path() / "out.mp4", 1 << 20));
  constexpr size_t kPaddedFrame = size_t{18} * 16 * 3;
  ASSERT_EQ(decoded.size(), 2 * kPaddedFrame);
  EXPECT_GT(static_cast<uint8_t>(decoded[0]), 230);
  EXPECT_LT(static_cast<uint8_t>(decoded[kPaddedFrame]), 25);
  EXPECT_GT(static_cast<uint8_t>(decoded[kPaddedFrame + 2]), 230);
}

TEST(VideoFile, ALongMp4GoesToDiskAsItIsMadeAndAppearsWholeWithItsSound) {
  if (!hasProgram("ffmpeg")) GTEST_SKIP() << "ffmpeg is not installed";
  constexpr int kFrames = 1000;
  const reprise::testing::TempDir folder;
  const std::vector<uint8_t> rgb = twoFrames();
  VideoFile video(folder.path() / "out.mp4");
  for (int frame = 0; frame < kFrames; frame += 2) video.write(imageValue(rgb, 17, 16, 100));
  EXPECT_FALSE(isPresent(folder.path() / "out.mp4"));
  EXPECT_GT(std::filesystem::directory_iterator(folder.path())->file_size(), 0);
  video.commit(encodeWav({8000, std::vector<float>(8000)}));
  const std::string decoded =
      runProgram({"ffmpeg", "-i", "pipe:0", "-vsync", "0", "-pix_fmt", "gray", "-f", "rawvideo", "pipe:1"},
                 readFile(folder.path() / "out.mp4", 1 << 24));
  EXPECT_EQ(decoded.size(), kFrames * 18 * 16);
}

}  // namespace
}  // namespace reprise::pipeline::testing
