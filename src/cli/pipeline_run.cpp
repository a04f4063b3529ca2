#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "base/ascii.h"
#include "base/files.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/interrupt.h"
#include "cli/loading.h"
#include "cli/output_path.h"
#include "cli/pipeline.h"
#include "cli/pipeline_inputs.h"
#include "engine/speech/transcriber.h"
#include "media/wav.h"
#include "pipeline/graph.h"
#include "pipeline/runners/video/stages.h"
#include "pipeline/video_file.h"

namespace reprise::cli {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using pipeline::PipelineConfig;
using pipeline::PortKind;

PipelineConfig chooseConfig(const Options& options) {
  const std::string& model = options.config.model;
  if (options.input.empty() == model.empty()) throw UsageError("give a pipeline's FILE or -m MODEL, and not both.");
  const std::string params = requestParams(options);
  if (model.empty()) return readPipeline(options.input, params);
  if (namesPipeline(model)) return pipeline::readPipelineFile(model);
  // The hub's collection holds hundreds of voices, of which the runner fetches one.
  if (model.ends_with(".onnx") || model.starts_with("rhasspy/piper-voices"))
    return pipeline::singleStage("piper", model);
  const fs::path path = locateModel(model);
  if (const std::optional<PipelineConfig> known = pipeline::knownPipeline(path, params)) return *known;
  return pipeline::singleStage(isWhisper(path) ? "whisper" : "llm", path.string());
}

// There is one request, so nothing else need be downloaded or loaded.
PipelineConfig onlyRoute(const PipelineConfig& config, const pipeline::Graph& graph, const pipeline::Request& request) {
  const pipeline::StageSet route = pipeline::planRoute(graph, request);
  PipelineConfig part{.label = config.label, .folder = config.folder};
  for (size_t index = 0; index < graph.size(); ++index) {
    if (!route[index]) continue;
    pipeline::Node node = graph[index];
    node.maxBatch = 1;
    for (size_t input = 0; input < node.inputs.size(); ++input) {
      const std::optional<pipeline::PortAddress>& port = node.sources[input].port;
      if (port && !route[port->stage]) node.inputs[input].from = "request:absent";
    }
    part.stages.push_back(static_cast<const pipeline::StageConfig&>(node));
  }
  return part;
}

bool hasTerminal(const pipeline::Graph& graph, PortKind kind) {
  return std::ranges::any_of(graph, [&](const pipeline::Node& node) { return node.hasTerminal(kind); });
}

void refuseOtherSoundFormats(const std::filesystem::path& file) {
  constexpr std::array<std::string_view, 7> kOthers = {".aac", ".flac", ".m4a", ".mp3", ".ogg", ".opus", ".webm"};
  if (std::ranges::count(kOthers, lowerCase(file.extension().string())) == 0) return;
  throw UsageError("--out-audio writes WAV only. Give a name that ends in .wav, and convert the file afterwards.");
}

// The first frame may be hours away, so what would stop it is found now.
void checkFrameFolder(const fs::path& given) {
  const fs::path folder = given.has_filename() ? given : given.parent_path();
  std::error_code ignored;
  if (given == "-" || (isPresent(folder) && !fs::is_directory(folder, ignored)))
    throw UsageError("--out-video must name an .mp4 file or a folder.");
  constexpr std::array<std::string_view, 5> kOthers = {".avi", ".gif", ".mkv", ".mov", ".webm"};
  if (std::ranges::count(kOthers, lowerCase(folder.extension().string())) > 0)
    throw UsageError("--out-video writes MP4 only. Give a name that ends in .mp4, and convert the file afterwards.");
  checkOutputFile(isPresent(folder) ? folder / "audio.wav" : folder, {});
}

// The sinks of the request, and the files that they end in. Every path is checked before a model loads.
class OutputFiles {
 public:
  OutputFiles(const Options& options, const pipeline::Graph& graph)
      : options_(options), streamsAudio_(options.pipeline.outAudio == "-") {
    const PipelineOptions& own = options.pipeline;
    refuseOtherSoundFormats(own.outAudio);
    if (!own.outAudio.empty() && !hasTerminal(graph, PortKind::kAudio))
      throw UsageError("no terminal port gives audio. Drop --out-audio.");
    if (!own.outVideo.empty() && !hasTerminal(graph, PortKind::kImage))
      throw UsageError("no terminal port gives frames. Drop --out-video.");
    if (own.outAudio.empty() && own.outVideo.empty() && !hasTerminal(graph, PortKind::kText)) {
      throw UsageError("no terminal port gives text. Say where the result goes, with --out-audio or --out-video.");
    }
    if (streamsAudio_ && outputIsTerminal()) throw UsageError("--out-audio - needs a pipe, such as `| aplay`.");
    if (!streamsAudio_) audioFile_ = checked("--out-audio", own.outAudio);
    reportFile_ = checked("--report", own.report);
    traceFile_ = checked("--trace", own.trace);
    if (own.outVideo.empty()) return;
    const bool mp4 = pipeline::VideoFile::namesMp4(own.outVideo);
    if (!mp4) checkFrameFolder(own.outVideo);
    video_.emplace(mp4 ? checked("--out-video", own.outVideo) : own.outVideo);
  }

  void attach(pipeline::Request& request) {
    if (!streamsAudio_) request.textSink = &text_;
    if (streamsAudio_ || !audioFile_.empty() || video_) request.audioSink = &audio_;
    if (video_) request.videoSink = &frames_;
    request.trace = !traceFile_.empty();
  }

  void drain() {
    if (const pipeline::Chunk chunk = text_.read(0ms); !chunk.bytes.empty()) {
      print(chunk.text());
      lineOpen_ = !chunk.text().ends_with('\n');
    }
    if (const pipeline::Chunk chunk = audio_.read(0ms); !chunk.bytes.empty()) {
      channels_ = static_cast<int>(chunk.layout.rowBytes() / sizeof(float));
      if (streamsAudio_ && sampleRate_ == 0) print(wavHeader(chunk.layout.rate, std::nullopt, channels_));
      sampleRate_ = chunk.layout.rate;
      const size_t before = pcm_.size();
      appendPcm16(chunk.samples(), pcm_);
      if (streamsAudio_) print(std::string_view(pcm_).substr(before));
      if (streamsAudio_ && !video_) pcm_.clear();
    }
    if (video_) video_->write(frames_.read(0ms).value());
  }

  // What was cut short by Ctrl-C is kept. A failure leaves only the report and the trace.
  void finish(const pipeline::Result& result) {
    if (lineOpen_) print("\n");
    writeJson(reportFile_, result.report());
    if (!traceFile_.empty()) writeJson(traceFile_, result.trace());
    if (result.error) return;
    // Stopped before the first sample, it leaves an earlier file alone.
    if (!audioFile_.empty() && !(pcm_.empty() && interrupted())) writeAudio();
    if (video_) video_->commit(pcm_.empty() ? "" : header() + pcm_);
  }

 private:
  std::string header() const {
    constexpr int kRateOfSilence = 16'000;
    return wavHeader(sampleRate_ > 0 ? sampleRate_ : kRateOfSilence, pcm_.size() / sizeof(int16_t), channels_);
  }

  void writeAudio() const {
    if (pcm_.empty()) printNote(fmt::format("note: nothing was spoken, so {} is empty.", audioFile_.string()));
    AtomicFile file(audioFile_);
    file.write(header());
    file.write(pcm_);
    file.commit();
  }

  fs::path checked(const char* flag, const fs::path& path) {
    if (path.empty()) return {};
    if (path == "-" || isStream(path)) throw UsageError(fmt::format("{} must name a file.", flag));
    for (const std::string& image : options_.pipeline.images) checkOutputFile(path, image);
    checkOutputFile(path, options_.pipeline.audio);
    const fs::path file = checkOutputFile(path, options_.input);
    const fs::path whole = fs::weakly_canonical(fs::absolute(file));
    if (std::ranges::count(files_, whole) > 0)
      throw UsageError(fmt::format("{} names another output's file. Give each its own.", flag));
    files_.push_back(whole);
    return file;
  }

  static void writeJson(const fs::path& path, const Json& value) {
    if (path.empty()) return;
    AtomicFile file(path);
    file.write(value.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
    file.commit();
  }

  static constexpr size_t kSinkBytes = size_t{1} << 20;

  const Options& options_;
  const bool streamsAudio_;
  std::vector<fs::path> files_;
  fs::path audioFile_;
  fs::path reportFile_;
  fs::path traceFile_;
  std::optional<pipeline::VideoFile> video_;
  pipeline::StreamChannel text_{kSinkBytes};
  pipeline::StreamChannel audio_{kSinkBytes};
  pipeline::StreamChannel frames_{kSinkBytes};
  bool lineOpen_ = false;
  int sampleRate_ = 0;
  int channels_ = 1;
  std::string pcm_;
};

// A bar for each terminal port that is called "progress". Its rows are the count done and the total, as int32.
class ProgressBars {
 public:
  // Of a config that has only the request's route, since a sink would otherwise lengthen that.
  ProgressBars(const PipelineConfig& config, pipeline::Request& request) {
    for (const pipeline::StageConfig& stage : config.stages) {
      for (const pipeline::PortConfig& port : stage.emits) {
        if (!port.terminal || port.id != "progress" || port.kind != PortKind::kCodec) continue;
        request.portSinks[stage.id + ":progress"] = &stages_.emplace_back(stage.id).channel;
      }
    }
  }

  void draw() {
    for (Stage& stage : stages_) {
      const pipeline::Chunk chunk = stage.channel.read(0ms);
      if (const auto counts = chunk.value().as<int32_t>(); counts.size() >= stage.counts.size()) {
        std::ranges::copy(counts.last(stage.counts.size()), stage.counts.begin());
        if (!stage.bar) stage.bar.emplace(stage.id, ProgressBar::Unit::kCount);
      }
      const auto [done, total] = stage.counts;
      if (chunk.last() || done < 0 || done >= total) stage.bar.reset();
      if (stage.bar) stage.bar->update(done, total);
    }
  }

 private:
  struct Stage {
    explicit Stage(std::string name) : id(std::move(name)) {}

    std::string id;
    pipeline::StreamChannel channel;
    std::array<int32_t, 2> counts{};
    std::optional<ProgressBar> bar;
  };
  std::deque<Stage> stages_;
};

class News {
 public:
  void tell() {
    const std::lock_guard lock(mutex_);
    fresh_ = true;
    told_.notify_one();
  }
  // Not for long, since a signal tells nobody.
  void await() {
    std::unique_lock lock(mutex_);
    told_.wait_for(lock, 50ms, [&] { return fresh_; });
    fresh_ = false;
  }

 private:
  std::mutex mutex_;
  std::condition_variable told_;
  bool fresh_ = false;
};

std::unique_ptr<pipeline::Pipeline> load(const PipelineConfig& config, pipeline::SharedResources& shared) {
  const Stopwatch clock;
  ProgressBar bar("Downloading", ProgressBar::Unit::kBytes);
  shared.onDownload = [&](std::string_view, uint64_t done, uint64_t total) {
    bar.update(done, total);
    return !interrupted();
  };
  std::optional<ProgressBar> loading;
  shared.onLoad = [&](uint64_t done, uint64_t total) {
    if (!loading) loading.emplace("Loading", ProgressBar::Unit::kBytes);
    loading->update(done, total);
    if (done >= total) loading.reset();
    return !interrupted();
  };
  std::unique_ptr<pipeline::Pipeline> loaded;
  try {
    loaded = std::make_unique<pipeline::Pipeline>(config, shared);
  } catch (const Error&) {
    if (!interrupted()) throw;
  }
  shared.onDownload = nullptr;
  shared.onLoad = nullptr;
  throwIfInterrupted();
  printStatus(fmt::format("Loaded {} in {:.1f} s", counted(std::ssize(config.stages), "stage"), clock.seconds()));
  return loaded;
}

}  // namespace

void pipelineRunCommand(const Options& options) {
  const PipelineConfig config = chooseConfig(options);
  const pipeline::Graph graph = pipeline::buildGraph(config, pipeline::builtinRunners());
  OutputFiles outputs(options, graph);
  const PipelineInputs inputs(options, graph);
  News news;
  pipeline::Request request{.payload = inputs.payload(), .wake = [&news] { news.tell(); }};
  outputs.attach(request);
  const PipelineConfig route = onlyRoute(config, graph, request);
  ProgressBars progress(route, request);
  if (const pipeline::PortValue* text = request.payload.find("request:text"))
    pipeline::checkVideoPrompt(route, options.config, text->text());

  // Loading may be writing repacked weights, and must get the chance to finish the file.
  const DeferInterrupts defer;
  pipeline::SharedResources shared{.runtime = options.config};
  std::unique_ptr<pipeline::Pipeline> stages = load(route, shared);
  stages->start();
  const pipeline::RequestId id = stages->submit(std::move(request));
  for (bool finished = false; !finished;) {
    news.await();
    if (interrupted()) stages->cancel(id);
    finished = stages->finished(id);
    progress.draw();
    outputs.drain();
  }
  const pipeline::Result result = stages->take(id);
  // Finishing an MP4 takes memory that no stage has claimed.
  stages.reset();
  outputs.finish(result);
  if (result.error) throw Error(*result.error);
}

}  // namespace reprise::cli
