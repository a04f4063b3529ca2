#pragma once

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <functional>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "api/allocation_counter.h"
#include "formats/json.h"
#include "formats/matrix.h"
#include "formats/safetensors.h"
#include "pipeline/watched_stage.h"
#include "reprise/pipeline.h"
#include "support/expect_error.h"
#include "support/temp_dir.h"

namespace reprise::pipeline {

using Samples = std::vector<float>;

inline const std::filesystem::path kFixtures = REPRISE_FIXTURES;

// By default from what tools/make_vocoder_fixtures.py writes.
inline Samples fixtureTensor(const std::string& name, const std::string& file = "vocoders.safetensors") {
  return Matrix(readSafetensors(kFixtures / file).tensors.at(name)).readAll();
}

inline void expectSameSound(std::span<const float> actual, const Samples& expected) {
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i) ASSERT_NEAR(actual[i], expected[i], 1e-3) << "sample " << i;
}

inline double decibelsOverNoise(std::span<const float> actual, std::span<const float> expected) {
  double signal = 0;
  double noise = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    signal += std::pow(expected[i], 2);
    noise += std::pow(actual[i] - expected[i], 2);
  }
  return 10 * std::log10(signal / noise);
}

inline auto testedDevices() {
#ifdef REPRISE_HAS_GPU
  return ::testing::Values(Device::kCpu, Device::kCuda);
#else
  return ::testing::Values(Device::kCpu);
#endif
}
inline std::string deviceName(const ::testing::TestParamInfo<Device>& info) {
  return info.param == Device::kCpu ? "cpu" : "cuda";
}

// One vocoder as a pipeline of its own.
class VocoderRig : public ::testing::Test {
 protected:
  using Step = std::function<void()>;

  VocoderRig(Runner runner, const std::filesystem::path& folder) : runner(std::move(runner)), folder(folder) {
    shared.runtime = {.threads = 2, .device = Device::kCpu};
  }

  void load(const Json& config = Json::object(), int maxBatch = 1) {
    pipeline.reset();
    const auto step = [this](const auto& members, auto& statuses, IStage& inner) {
      aroundStep([&] { inner.stepCohort(members, statuses); });
    };
    const Runners runners = watching({"vocoder"}, step, {{"vocoder", runner}});
    PipelineConfig file = singleStage("vocoder", folder.string(), config.dump(), runners);
    file.stages[0].maxBatch = maxBatch;
    pipeline.emplace(file, shared, runners);
  }

  RequestId submit(const PortValue& input, StreamChannel& sink) {
    Request request{.audioSink = &sink};
    request.payload.bind("request:" + runner.inputs[0].name, input);
    return pipeline->submit(std::move(request));
  }

  // Throws the request's error.
  Chunk decode(const PortValue& input) {
    StreamChannel sink;
    const RequestId id = submit(input, sink);
    pipeline->run();
    result = pipeline->take(id);
    if (result.error) throw Error(*result.error);
    return sink.read();
  }

  uint64_t measure(const Json& config) { return runner.measure({config, folder, &shared}); }

  int64_t allocationsInSteps(const PortValue& input) {
    int64_t count = 0;
    aroundStep = [&](const Step& step) {
      const int64_t before = testing::allocationsOfThisThread();
      step();
      count += testing::allocationsOfThisThread() - before;
    };
    decode(input);
    return count;
  }

  // From now on, the model is a copy of `original` whose config.json has been patched.
  void patchConfig(const std::filesystem::path& original, const Json& patch) {
    folder = temp.emplace().path();
    std::filesystem::copy(original, folder);
    Json config = readJsonFile(original / "config.json");
    config.merge_patch(patch);
    temp->write("config.json", config.dump());
  }

  Runner runner;
  std::filesystem::path folder;
  std::optional<testing::TempDir> temp;
  std::function<void(const Step&)> aroundStep = [](const Step& step) { step(); };
  SharedResources shared;
  std::optional<Pipeline> pipeline;
  Result result;
};

}  // namespace reprise::pipeline
