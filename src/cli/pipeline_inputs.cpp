#include "cli/pipeline_inputs.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "api/request_json.h"
#include "cli/console.h"
#include "media/decode.h"

namespace reprise::cli {
namespace {

Json parseParams(const std::string& text) {
  try {
    pipeline::PortBindings given;
    given.bind("--params", pipeline::jsonValue(text));
    return pipeline::jsonInput(given, "--params");
  } catch (const Error& error) {
    throw UsageError(error.what());
  }
}

}  // namespace

std::string requestParams(const Options& options) {
  Json params = parseParams(options.pipeline.params);
  const Json flags = parseJson(describeSettings(options.settings), "the flags");
  for (const auto& [key, value] : flags.items()) {
    if (!value.empty()) params[key] = value;
  }
  if (options.settings.cacheSalt) params["cache_salt"] = *options.settings.cacheSalt;
  if (options.system) params["system"] = *options.system;
  return JsonField(params).dump();
}

PipelineInputs::PipelineInputs(const Options& options, const pipeline::Graph& graph) : graph_(graph) {
  const PipelineOptions& own = options.pipeline;
  if (!own.text && own.audio.empty() && own.images.empty())
    throw UsageError("give it something: --text, --audio or --image.");
  if (own.text == "-" && own.audio == "-") throw UsageError("standard input can be the text or the audio, not both.");
  addParams(options);
  if (own.text) addText(*own.text);
  if (!own.images.empty()) addImages(own.images);
  if (!own.audio.empty()) addAudio(own.audio, options.config.memoryBytes);
}

bool PipelineInputs::reads(const char* field) const {
  return std::ranges::any_of(graph_, [&](const pipeline::Node& node) {
    return std::ranges::count(node.inputs, field, &pipeline::InputConfig::from) > 0;
  });
}

void PipelineInputs::require(const char* field, const char* flag) const {
  if (!reads(field))
    throw UsageError(fmt::format("no stage reads {}, so {} would do nothing. Add such an input.", field, flag));
}

void PipelineInputs::addText(const std::string& given) {
  text_ = sanitizeUtf8(given == "-" ? readInput() : given);
  if (reads("request:text") || !reads("request:messages")) {
    require("request:text", "--text");
    payload_.bind("request:text", pipeline::textValue(text_));
    return;
  }
  text_ = Json::array({{{"role", "user"}, {"content", text_}}}).dump();
  payload_.bind("request:messages", pipeline::jsonValue(text_));
}

// Under a limit, the samples may take a quarter of it.
void PipelineInputs::addAudio(const std::string& path, uint64_t memoryBytes) {
  constexpr int kHighestRate = 48'000;
  require("request:audio", "--audio");
  MediaLimits limits;
  if (memoryBytes > 0) limits.maxSeconds = audioSecondsIn(memoryBytes / 4, kHighestRate);
  audio_ = path == "-" ? decodeAudio(readInput(), "standard input", 0, limits) : readAudio(path, 0, limits);
  payload_.bind("request:audio", pipeline::audioValue(audio_.samples, audio_.sampleRate));
}

void PipelineInputs::addImages(const std::vector<std::string>& paths) {
  require("request:image", "--image");
  frames_ = readImage(paths.front());
  for (const std::string& path : std::span(paths).subspan(1)) {
    const Image next = readImage(path);
    if (next.width != frames_.width || next.height != frames_.height) {
      fail(ErrorKind::kInvalidInput,
           "{} is {} by {}, but {} is {} by {}. Give frames of one size, or use `reprise run`.", path, next.width,
           next.height, paths.front(), frames_.width, frames_.height);
    }
    frames_.rgb.insert(frames_.rgb.end(), next.rgb.begin(), next.rgb.end());
  }
  payload_.bind("request:image", pipeline::imageValue(frames_.rgb, frames_.width, frames_.height));
}

void PipelineInputs::addParams(const Options& options) {
  params_ = requestParams(options);
  if (params_ == "{}") return;
  require("request:params", "the settings");
  payload_.bind("request:params", pipeline::jsonValue(params_));
}

}  // namespace reprise::cli
