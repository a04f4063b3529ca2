#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "base/enum_names.h"
#include "base/system.h"
#include "device/device.h"
#include "formats/json.h"
#include "formats/matrix.h"
#include "formats/safetensors.h"
#include "reprise/pipeline.h"
#include "support/largest_difference.h"

// The fixtures of tools/make_video_fixtures.py.
namespace reprise::pipeline::testing {

inline constexpr float kTolerance = 1e-3F;

inline std::filesystem::path videoFixture(const std::string& name) {
  return std::filesystem::path(REPRISE_FIXTURES) / "video" / name;
}

// A tensor of the reference's.
struct Expected {
  explicit Expected(const std::string& name) {
    const Tensor tensor = readSafetensors(videoFixture("minimax_h3.safetensors")).tensors.at(name);
    shape = tensor.shape;
    values = Matrix(tensor).readAll();
  }

  PortValue value() const {
    const Shape sizes = shape.size() == 2 ? Shape{shape[0], shape[1]} : Shape{shape[0], shape[1], shape[2], shape[3]};
    return {values.data(), sizes, PortKind::kHidden, sizeof(float)};
  }

  std::vector<int64_t> shape;
  std::vector<float> values;
};

using reprise::testing::largestDifference;

class TinyH3 : public ::testing::Test {
 protected:
  TinyH3() {
    const std::string device = environment("REPRISE_TEST_DEVICE");
    shared.runtime = {.weights = WeightPrecision::kStored,
                      .threads = 2,
                      .context = 320,
                      .device = enumNamed<Device>(device.empty() ? "cpu" : device).value()};
  }

  PipelineConfig whole(const Json& params) const { return knownPipeline(folder, params.dump()).value(); }

  PipelineConfig only(const std::string& runner) const {
    const PipelineConfig all = whole(facts["params"]);
    return singleStage(runner, folder.string(), std::ranges::find(all.stages, runner, &StageConfig::runner)->config);
  }

  // Every port becomes a terminal.
  void load(PipelineConfig config, const Runners& runners = builtinRunners()) {
    for (StageConfig& stage : config.stages) {
      for (PortConfig& port : stage.emits) port.terminal = true;
    }
    pipeline.emplace(config, shared, runners);
  }

  // Leaves what each of these ports gave in `got`.
  Result run(const std::map<std::string, PortValue>& fields, const std::vector<std::string>& ports) {
    std::map<std::string, StreamChannel> channels;
    Request request;
    for (const auto& [name, value] : fields) request.payload.bind("request:" + name, value);
    for (const std::string& port : ports) request.portSinks[port] = &channels[port];
    running = pipeline->submit(std::move(request));
    pipeline->run();
    for (auto& [port, channel] : channels) got[port] = channel.read();
    return pipeline->take(running);
  }

  void expectClose(const std::string& port, const std::string& tensor) {
    const Expected expected(tensor);
    const PortValue found = got.at(port).value();
    EXPECT_EQ(std::vector(found.shape.begin(), found.shape.end()), expected.shape) << port;
    const float difference = largestDifference(found.as<float>(), expected.values);
    RecordProperty(tensor, ::testing::PrintToString(difference));
    EXPECT_LE(difference, kTolerance) << port;
  }

  const std::filesystem::path folder = videoFixture("minimax_h3");
  const Json facts = readJsonObject(videoFixture("minimax_h3.json"));
  const std::string prompt = facts["prompt"];
  SharedResources shared;
  std::optional<Pipeline> pipeline;
  RequestId running = 0;
  std::map<std::string, Chunk> got;
};

}  // namespace reprise::pipeline::testing
