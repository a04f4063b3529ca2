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
  pipeline::PortBindings given;
  given.bind("--params", pipeline::jsonValue(text));
  return asUsage([&] { return pipeline::jsonInput(given, "--params"); });
}

bool readsField(const pipeline::Graph& graph, const char* field) {
  return std::ranges::any_of(graph, [&](const pipeline::Node& node) {
    return std::ranges::count(node.inputs, field, &pipeline::InputConfig::from) > 0;
  });
}

// Under a limit, the samples may take a quarter of it.
Audio readRecording(const std::string& path, uint64_t memoryBytes) {
  constexpr int kHighestRate = 48'000;
  MediaLimits limits;
  if (memoryBytes > 0) limits.maxSeconds = audioSecondsIn(memoryBytes / 4, kHighestRate);
  return path == "-" ? decodeAudio(readInput(), "standard input", 0, limits) : readAudio(path, 0, limits);
}

Image readFrames(const std::vector<std::string>& paths) {
  Image frames = readImage(paths.front());
  for (const std::string& path : std::span(paths).subspan(1)) {
    const Image next = readImage(path);
    if (next.width != frames.width || next.height != frames.height) {
      fail(ErrorKind::kInvalidInput,
           "{} is {} by {}, but {} is {} by {}. Give frames of one size, or use `reprise run`.", path, next.width,
           next.height, paths.front(), frames.width, frames.height);
    }
    frames.rgb.insert(frames.rgb.end(), next.rgb.begin(), next.rgb.end());
  }
  return frames;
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

PipelineInputs::PipelineInputs(const Options& options) : params_(requestParams(options)) {
  const Options::Pipeline& own = options.pipeline;
  if (!own.text && own.audio.empty() && own.images.empty())
    throw UsageError("give it something: --text, --audio or --image.");
  if (own.text == "-" && own.audio == "-") throw UsageError("standard input can be the text or the audio, not both.");
  if (own.text) {
    text_ = sanitizeUtf8(own.text == "-" ? readInput() : *own.text);
    messages_ = Json::array({{{"role", "user"}, {"content", *text_}}}).dump();
  }
  if (!own.images.empty()) frames_ = readFrames(own.images);
  if (!own.audio.empty()) audio_ = readRecording(own.audio, options.config.memoryBytes);
}

pipeline::PortBindings PipelineInputs::payloadFor(const pipeline::Graph& graph) const {
  pipeline::PortBindings payload;
  const auto give = [&](const char* field, const char* flag, const pipeline::PortValue& value) {
    if (!readsField(graph, field))
      throw UsageError(fmt::format("no stage reads {}, so {} would do nothing. Add such an input.", field, flag));
    payload.bind(field, value);
  };
  if (params_ != "{}") give("request:params", "the settings", pipeline::jsonValue(params_));
  if (text_ && readsField(graph, "request:messages") && !readsField(graph, "request:text")) {
    give("request:messages", "--text", pipeline::jsonValue(messages_));
  } else if (text_) {
    give("request:text", "--text", pipeline::textValue(*text_));
  }
  if (frames_) give("request:image", "--image", pipeline::imageValue(frames_->rgb, frames_->width, frames_->height));
  if (audio_) give("request:audio", "--audio", pipeline::audioValue(audio_->samples, audio_->sampleRate));
  return payload;
}

}  // namespace reprise::cli
