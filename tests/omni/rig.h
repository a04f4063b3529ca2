#pragma once

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <memory>
#include <nlohmann/json.hpp>
#include <span>
#include <string>
#include <vector>

#include "formats/json.h"
#include "formats/matrix.h"
#include "formats/safetensors.h"
#include "reprise/pipeline.h"
#include "reprise/request.h"
#include "support/largest_difference.h"
#include "support/speech_fixtures.h"
#include "support/test_picture.h"

// The tiny Qwen3-Omni, and what tools/make_omni_fixtures.py has had transformers make of it.
namespace reprise::testing::omni {

inline constexpr int kMaxTokens = 14;
inline constexpr int kMaxFrames = 40;
inline constexpr int kCodesPerFrame = 5;

inline std::filesystem::path fixture(const char* name) {
  return std::filesystem::path(REPRISE_FIXTURES) / "omni" / name;
}

inline RuntimeConfig exactRuntime(Device device = Device::kCpu) {
  return {.model = fixture("tiny").string(),
          .weights = WeightPrecision::kStored,
          .kv = KvPrecision::kF32,
          .threads = 1,
          .context = 256,
          .pageSize = 4,
          .cachePages = 512,
          .device = device};
}

struct Case {
  explicit Case(std::string name)
      : name(std::move(name)), json(readJsonObject(fixture("expected.json")).at(this->name)) {}

  std::string text() const { return json.at("text").get<std::string>(); }
  std::vector<int32_t> ids(const char* key) const { return json.at(key).get<std::vector<int32_t>>(); }

  std::vector<int32_t> codes() const {
    std::vector<int32_t> all;
    for (const Json& frame : json.at("codes")) all.insert(all.end(), frame.begin(), frame.end());
    return all;
  }

  // Empty where the case has none.
  std::vector<float> tensor(const std::string& kind) const {
    const TensorMap tensors = readSafetensors(fixture("expected.safetensors")).tensors;
    const auto found = tensors.find(name + "." + kind);
    return found == tensors.end() ? std::vector<float>() : Matrix(found->second).readAll();
  }

  LLMGenerationRequest::Request request() const {
    LLMGenerationRequest::Request request;
    request.temperature = 0;
    request.maxGenerateLength = kMaxTokens;
    for (const Json& turn : json.at("turns")) {
      Message& message = request.messages.emplace_back(Message{turn[0].get<std::string>()});
      for (const Json& part : turn[1]) message.contents.push_back(partOf(part));
    }
    return request;
  }

  Json params() const {
    return {{"temperature", 0},
            {"max_generate_length", kMaxTokens},
            {"speaker", json.at("speaker")},
            {"talker_temperature", 0},
            {"talker_max_frames", kMaxFrames}};
  }

  static Message::MessageContent partOf(const Json& part) {
    if (part.is_string()) return {"text", part.get<std::string>()};
    if (part.is_array()) return {.type = "image", .frame = std::make_shared<Image>(testPicture(part[0], part[1]))};
    return {.type = "audio", .pcm = std::make_shared<Audio>(Audio{16000, warble(part.get<double>())})};
  }

  std::string name;
  Json json;
};

struct Spoken {
  pipeline::Result result;
  std::string text;
  std::vector<int32_t> codes;
  std::vector<float> wave;

  Json report(const char* stage) const { return result.diagnostics().at(stage); }
};

// A case of one turn, as a request to the whole pipeline.
class Call {
 public:
  explicit Call(const Case& asked, const Json& changes = Json::object(), bool speaks = true)
      : messages_(asked.request().messages) {
    Json params = asked.params();
    if (messages_.size() > 1) params["system"] = messages_.front().contents.front().content;
    params.update(changes);
    params_ = params.dump();
    request.textSink = &text_;
    if (speaks) {
      request.audioSink = &sound;
      request.portSinks["talker:codes"] = &codes_;
    }
    pipeline::PortBindings& fields = request.payload;
    fields.bind("request:params", pipeline::jsonValue(params_));
    for (const auto& [type, text, bytes, frame, pcm] : messages_.back().contents) {
      if (frame) fields.bind("request:image", pipeline::imageValue(frame->rgb, frame->width, frame->height));
      if (pcm) fields.bind("request:audio", pipeline::audioValue(pcm->samples, pcm->sampleRate));
      if (type == "text") fields.bind("request:text", pipeline::textValue(text));
    }
  }

  Spoken take(pipeline::Pipeline& stages, pipeline::RequestId id) {
    Spoken spoken{stages.take(id), std::string(text_.read().text())};
    const pipeline::Chunk codes = codes_.read({});
    const pipeline::Chunk wave = sound.read({});
    spoken.codes.assign(codes.value().as<int32_t>().begin(), codes.value().as<int32_t>().end());
    spoken.wave.assign(wave.samples().begin(), wave.samples().end());
    return spoken;
  }

  Spoken run(pipeline::Pipeline& stages) {
    const pipeline::RequestId id = stages.submit(request);
    stages.run();
    return take(stages, id);
  }

  pipeline::Request request;
  pipeline::StreamChannel sound;

 private:
  std::vector<Message> messages_;
  std::string params_;
  pipeline::StreamChannel text_;
  pipeline::StreamChannel codes_;
};

inline pipeline::PipelineConfig tinyStages(int maxBatch = 1) {
  pipeline::PipelineConfig config = pipeline::knownPipeline(fixture("tiny")).value();
  for (pipeline::StageConfig& stage : config.stages) stage.maxBatch = maxBatch;
  config.stages[1].maxSeq = 256;
  return config;
}

inline void expectTheReference(const Spoken& spoken, const Case& asked) {
  ASSERT_FALSE(spoken.result.error) << spoken.result.error->what();
  EXPECT_EQ(spoken.text, asked.text());
  EXPECT_EQ(spoken.codes, asked.codes());
  const float difference = largestDifference(spoken.wave, asked.tensor("wave"));
  EXPECT_LE(difference, 1e-3);
  ::testing::Test::RecordProperty(asked.name + "_wave", fmt::format("{:.1e}", difference));
}

}  // namespace reprise::testing::omni
