#include "cli/pipeline_outputs.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <nlohmann/json.hpp>

#include "base/ascii.h"
#include "base/files.h"
#include "cli/console.h"
#include "cli/interrupt.h"
#include "cli/output_path.h"
#include "media/wav.h"

namespace reprise::cli {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using pipeline::PortKind;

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

void writeJson(const fs::path& path, const Json& value) {
  if (path.empty()) return;
  writeFile(path, value.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
}

}  // namespace

PipelineOutputs::PipelineOutputs(const Options& options)
    : options_(options), streamsAudio_(options.pipeline.outAudio == "-") {
  const Options::Pipeline& own = options.pipeline;
  refuseOtherSoundFormats(own.outAudio);
  if (streamsAudio_ && outputIsTerminal()) throw UsageError("--out-audio - needs a pipe, such as `| aplay`.");
  if (!streamsAudio_) audioFile_ = checked("--out-audio", own.outAudio);
  reportFile_ = checked("--report", own.report);
  traceFile_ = checked("--trace", own.trace);
  if (own.outVideo.empty()) return;
  const bool mp4 = pipeline::VideoFile::namesMp4(own.outVideo);
  if (!mp4) checkFrameFolder(own.outVideo);
  video_.emplace(mp4 ? checked("--out-video", own.outVideo) : own.outVideo);
}

void PipelineOutputs::attach(const pipeline::Graph& graph, pipeline::Request& request) {
  const Options::Pipeline& own = options_.pipeline;
  if (!own.outAudio.empty() && !hasTerminal(graph, PortKind::kAudio))
    throw UsageError("no terminal port gives audio. Drop --out-audio.");
  if (!own.outVideo.empty() && !hasTerminal(graph, PortKind::kImage))
    throw UsageError("no terminal port gives frames. Drop --out-video.");
  if (own.outAudio.empty() && own.outVideo.empty() && !hasTerminal(graph, PortKind::kText)) {
    throw UsageError("no terminal port gives text. Say where the result goes, with --out-audio or --out-video.");
  }
  if (!streamsAudio_) request.textSink = &text_;
  if (streamsAudio_ || !audioFile_.empty() || video_) request.audioSink = &audio_;
  if (video_) request.videoSink = &frames_;
  request.trace = !traceFile_.empty();
}

void PipelineOutputs::drain() {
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

void PipelineOutputs::finish(const pipeline::Result& result) {
  if (lineOpen_) print("\n");
  writeJson(reportFile_, result.report());
  if (!traceFile_.empty()) writeJson(traceFile_, result.trace());
  if (result.error) return;
  // Stopped before the first sample, it leaves an earlier file alone.
  if (!audioFile_.empty() && !(pcm_.empty() && interrupted())) writeAudio();
  if (video_) video_->commit(pcm_.empty() ? "" : header() + pcm_);
}

fs::path PipelineOutputs::checked(const char* flag, const fs::path& path) {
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

std::string PipelineOutputs::header() const {
  constexpr int kRateOfSilence = 16'000;
  return wavHeader(sampleRate_ > 0 ? sampleRate_ : kRateOfSilence, pcm_.size() / sizeof(int16_t), channels_);
}

void PipelineOutputs::writeAudio() const {
  if (pcm_.empty()) printNote(fmt::format("note: nothing was spoken, so {} is empty.", audioFile_.string()));
  AtomicFile file(audioFile_);
  file.write(header());
  file.write(pcm_);
  file.commit();
}

}  // namespace reprise::cli
