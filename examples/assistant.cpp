// A voice assistant that can be interrupted. It reads 16-bit mono PCM at 16 kHz, and writes it at the voice's rate:
//
//   arecord -q -t raw -f S16_LE -r 16000 | assistant examples/voice.json | aplay -q -f S16_LE -r 22050
//
// Use headphones, or a microphone that cancels echo. Otherwise it interrupts itself.
#include <reprise/pipeline.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <deque>
#include <iostream>
#include <nlohmann/json.hpp>
#include <thread>

namespace {

using namespace reprise::pipeline;
using namespace std::chrono_literals;

constexpr int kRate = 16000;
constexpr int kFrame = kRate / 50;    // 20 ms
constexpr int kFramesToStart = 5;     // of sound, so that a click starts no turn
constexpr int kFramesToEnd = 35;      // of silence
constexpr size_t kFramesBefore = 20;  // kept, so that the first syllable is whole
constexpr size_t kMessagesKept = 16;

using Frame = std::array<float, kFrame>;

bool readFrame(Frame& frame) {
  std::array<int16_t, kFrame> pcm{};
  if (std::fread(pcm.data(), sizeof(pcm), 1, stdin) != 1) return false;
  std::ranges::transform(pcm, frame.begin(), [](int16_t sample) { return static_cast<float>(sample) / 32768; });
  return true;
}

// Speech is what stands well above the room's noise.
class SpeechDetector {
 public:
  bool speaking(const Frame& frame) {
    float energy = 0;
    for (const float sample : frame) energy += sample * sample;
    const float level = std::max(std::sqrt(energy / kFrame), kQuietest);
    noise_ = std::min(level, noise_ * 1.005F);  // falls at once, and rises over seconds

    const bool loud = level > 4 * noise_;
    contrary_ = loud == speaking_ ? 0 : contrary_ + 1;
    if (contrary_ == (speaking_ ? kFramesToEnd : kFramesToStart)) {
      speaking_ = loud;
      contrary_ = 0;
    }
    return speaking_;
  }

 private:
  static constexpr float kQuietest = 0.003F;
  float noise_ = 0.01F;
  bool speaking_ = false;
  int contrary_ = 0;
};

// One question and its answer. The request starts with the first word, and hears the rest as it comes.
class Turn {
 public:
  Turn(Pipeline& pipeline, const std::string& transcriptPort, const Json& history)
      : pipeline_(pipeline), messages_(history.dump()) {
    Request request;
    if (!history.empty()) request.payload.bind("request:messages", jsonValue(messages_));
    request.streams["request:audio"] = &microphone_;
    request.portSinks[transcriptPort] = &question_;
    request.textSink = &answer_;
    request.audioSink = &speech_;
    id_ = pipeline.submit(std::move(request));
    player_ = std::thread([this] { report(play()); });
  }

  void hear(const Frame& frame) { microphone_.write(audioValue(frame, kRate)); }
  void endQuestion() { microphone_.close(); }

  void interrupt() {
    interrupted_ = true;
    pipeline_.cancel(id_);
  }

  // Waits for the end, and adds the turn to the history.
  void finish(Json& history) {
    player_.join();
    if (heard_.empty() || said_.empty()) return;
    if (history.size() == kMessagesKept) history.erase(history.begin(), history.begin() + kMessagesKept / 2);
    history.push_back({{"role", "user"}, {"content", heard_}});
    history.push_back({{"role", "assistant"}, {"content", said_}});
  }

 private:
  // What is written cannot be taken back, so it stays only a little ahead of the loudspeaker.
  // False where it was cut short.
  bool play() {
    using Clock = std::chrono::steady_clock;
    Clock::time_point playedAt;
    for (bool last = false; !last;) {
      const Chunk chunk = speech_.read();
      last = chunk.last();
      for (std::span<const float> rest = chunk.samples(); !rest.empty();) {
        std::this_thread::sleep_until(playedAt - 100ms);
        if (interrupted_) return false;
        std::vector<int16_t> pcm(std::min<size_t>(rest.size(), kFrame));
        for (size_t i = 0; i < pcm.size(); ++i) pcm[i] = static_cast<int16_t>(std::clamp(rest[i], -1.0F, 1.0F) * 32767);
        if (std::fwrite(pcm.data(), sizeof(int16_t), pcm.size(), stdout) != pcm.size() || std::fflush(stdout) != 0) {
          interrupt();
        }
        playedAt = std::max(playedAt, Clock::now()) + Clock::duration(1s) * std::ssize(pcm) / chunk.layout.rate;
        rest = rest.subspan(pcm.size());
      }
    }
    return !interrupted_;
  }

  void report(bool playedAll) {
    const Result result = pipeline_.take(id_);
    if (result.error) std::cerr << "error: " << result.error->what() << '\n';
    heard_ = question_.read().text();
    said_ = answer_.read().text();
    if (!said_.empty())
      std::cerr << "You: " << heard_ << "\nAssistant: " << said_ << (playedAll ? "\n" : " [interrupted]\n");
  }

  Pipeline& pipeline_;
  std::string messages_;
  StreamChannel microphone_;
  StreamChannel question_;
  StreamChannel answer_;
  StreamChannel speech_{size_t{256} << 10};  // bounded, so that little is computed that an interruption would waste
  RequestId id_ = 0;
  std::atomic<bool> interrupted_ = false;
  std::string heard_;
  std::string said_;
  std::thread player_;
};

void converse(Pipeline& pipeline, const std::string& transcriptPort) {
  Json history = Json::array();
  SpeechDetector detector;
  std::deque<Frame> unheard;
  std::unique_ptr<Turn> turn;
  bool wasSpeaking = false;
  for (Frame frame; readFrame(frame);) {
    if (unheard.size() == kFramesBefore) unheard.pop_front();
    unheard.push_back(frame);
    const bool speaking = detector.speaking(frame);
    if (speaking && !wasSpeaking) {
      if (turn) {
        turn->interrupt();
        turn->finish(history);
      }
      turn = std::make_unique<Turn>(pipeline, transcriptPort, history);
    }
    for (; speaking && !unheard.empty(); unheard.pop_front()) turn->hear(unheard.front());
    if (!speaking && wasSpeaking) turn->endQuestion();
    wasSpeaking = speaking;
  }
  if (turn) {
    turn->endQuestion();
    turn->finish(history);
  }
}

}  // namespace

int main(int argc, char** argv) try {
  PipelineConfig config = readPipelineFile(argc > 1 ? argv[1] : "examples/voice.json");
  const auto listener = std::ranges::find(config.stages, "whisper", &StageConfig::runner);
  if (listener == config.stages.end() || listener->emits.empty()) {
    std::cerr << "error: the pipeline has no whisper stage that emits text. Start from examples/voice.json.\n";
    return 1;
  }
  listener->emits.front().terminal = true;  // the history needs what was said

  SharedResources shared;
  Pipeline pipeline(config, shared);
  pipeline.start();
  std::cerr << "Listening.\n";
  converse(pipeline, listener->id + ":" + listener->emits.front().id);
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
