#include "pipeline/runners/piper/voice.h"

#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <nlohmann/json.hpp>
#include <optional>
#include <span>

#include "base/core_turn.h"
#include "base/error.h"
#include "base/shared_library.h"
#include "base/system.h"
#include "base/utf8.h"
#include "formats/json.h"
#include "pipeline/fields.h"
#include "pipeline/runners/piper/phonemes.h"

namespace reprise::pipeline {
namespace {

// Memory grows with the length of what is said at once. This is about ten seconds.
constexpr float kMaxPhonemes = 160;
constexpr uint64_t kWorkBytes = uint64_t{256} << 20;

Ort::Env& onnxRuntime() {
  static Ort::Env environment = [] {
    const SharedLibrary library({REPRISE_ONNXRUNTIME, "libonnxruntime.so.1"}, "Install ONNX Runtime 1.20 or later.");
    const OrtApiBase* base = library.find<const OrtApiBase*()>("OrtGetApiBase")();
    const OrtApi* api = base->GetApi(ORT_API_VERSION);
    if (api == nullptr) {
      fail(ErrorKind::kUnsupported, "ONNX Runtime {} is too old. Install 1.{} or later.", base->GetVersionString(),
           ORT_API_VERSION);
    }
    Ort::InitApi(api);
    return Ort::Env(ORT_LOGGING_LEVEL_FATAL);  // its errors are thrown too
  }();
  return environment;
}

Ort::Session openSession(const std::filesystem::path& model, int threads) {
  const Ort::Env& environment = onnxRuntime();
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(threads);
  options.AddConfigEntry("session.force_spinning_stop", "1");  // between runs the cores are the other stages'
  options.DisableMemPattern();                                 // no two sentences have one length
  try {
    return {environment, model.c_str(), options};
  } catch (const Ort::Exception& error) {
    fail(ErrorKind::kInvalidInput, "{} is no Piper voice that ONNX Runtime can load. Download it again. It says: {}",
         model.string(), error.what());
  }
}

std::optional<int64_t> speakerOf(const JsonField& voice, const JsonField& wanted) {
  const int64_t speakers = voice["num_speakers"].get<int64_t>().value_or(1);
  const JsonField number = wanted.isString() ? voice["speaker_id_map"][wanted.as<std::string>()] : wanted;
  const int64_t speaker = number.get<int64_t>().value_or(wanted.given() ? -1 : 0);
  if (speaker < 0 || speaker >= speakers) {
    wanted.refuse(fmt::format("a name in the voice's speaker_id_map, or a number below {}", speakers));
  }
  return speakers > 1 ? std::optional(speaker) : std::nullopt;
}

// Cuts after a clause if one ends late enough, and else after a word.
size_t firstBreath(std::u32string_view phonemes, size_t most) {
  if (phonemes.size() <= most) return phonemes.size();
  for (const std::u32string_view gaps : {U",:;", U" "}) {
    const size_t at = phonemes.find_last_of(gaps, most - 1);
    if (at != std::u32string_view::npos && at > most / 4) return at + 1;
  }
  return most;
}

// Voices differ much in loudness.
void normalizePeak(std::span<float> samples) {
  float peak = 0.01F;
  for (const float sample : samples) peak = std::max(peak, std::abs(sample));
  for (float& sample : samples) sample = sample / peak * 0.95F;
}

}  // namespace

class Voice::State {
 public:
  State(const std::filesystem::path& model, const JsonField& voice, const JsonField& config, int threads)
      : phonemizer_(voice),
        threads_(threads),
        sampleRate_(static_cast<int>(readNumber(voice["audio"]["sample_rate"], 4000, 192000, 22050))),
        length_(readNumber(voice["inference"]["length_scale"], 0.1F, 4, 1)),
        noise_(readNumber(config["noise_scale"], 0, 2, readNumber(voice["inference"]["noise_scale"], 0, 2, 0.667F))),
        rhythmNoise_(readNumber(config["noise_w"], 0, 2, readNumber(voice["inference"]["noise_w"], 0, 2, 0.8F))),
        pause_(readNumber(config["sentence_silence"], 0, 10, 0.2F)),
        speaker_(speakerOf(voice, config["speaker"])),
        session_(openSession(model, threads)) {}

  int sampleRate() const { return sampleRate_; }

  std::vector<float> speak(std::string_view sentence, float speed) {
    const std::u32string phonemes = phonemizer_.phonemesOf(sentence, [this] { return interrupted_.load(); });
    const float length = length_ / speed;
    const auto most = static_cast<size_t>(kMaxPhonemes / std::max(length, 1.0F));
    std::vector<float> samples;
    for (std::u32string_view rest = phonemes; !rest.empty();) {
      const size_t count = firstBreath(rest, most);
      synthesize(phonemizer_.idsOf(rest.substr(0, count)), length, samples);
      rest.remove_prefix(count);
    }
    if (samples.empty()) return samples;
    normalizePeak(samples);
    samples.resize(samples.size() + static_cast<size_t>(pause_ / speed * static_cast<float>(sampleRate_)));
    return samples;
  }

  void setInterrupted(bool interrupted) {
    interrupted_ = interrupted;
    if (interrupted) {
      run_.SetTerminate();
    } else {
      run_.UnsetTerminate();
    }
  }

 private:
  void synthesize(std::vector<int64_t> ids, float length, std::vector<float>& samples) {
    const Ort::MemoryInfo host = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
    std::vector<Ort::Value> inputs;
    const auto add = [&](auto* values, std::initializer_list<int64_t> shape) {
      inputs.push_back(Ort::Value::CreateTensor(host, values, *std::rbegin(shape), shape.begin(), shape.size()));
    };
    int64_t count = std::ssize(ids);
    std::array scales = {noise_, length, rhythmNoise_};
    add(ids.data(), {1, count});
    add(&count, {1});
    add(scales.data(), {3});
    if (speaker_) add(&*speaker_, {1});

    constexpr std::array kInputs = {"input", "input_lengths", "scales", "sid"};
    constexpr std::array kOutputs = {"output"};
    const CoreTurn turn(threads_);
    const std::vector<Ort::Value> outputs =
        session_.Run(run_, kInputs.data(), inputs.data(), inputs.size(), kOutputs.data(), kOutputs.size());
    const Ort::TensorTypeAndShapeInfo shape = outputs[0].GetTensorTypeAndShapeInfo();
    if (shape.GetElementType() != ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT) {
      fail(ErrorKind::kUnsupported, "this voice's output is not 32-bit floats. Use the voice as Piper exports it.");
    }
    const auto* first = outputs[0].GetTensorData<float>();
    samples.insert(samples.end(), first, first + shape.GetElementCount());
  }

  Phonemizer phonemizer_;
  int threads_;
  int sampleRate_;
  float length_;
  float noise_;
  float rhythmNoise_;
  float pause_;
  std::optional<int64_t> speaker_;
  Ort::Session session_;
  Ort::RunOptions run_;
  std::atomic<bool> interrupted_ = false;
};

Voice::Voice(const std::filesystem::path& model, const JsonField& config, int threads) {
  const std::filesystem::path settings = model.string() + ".json";
  const Json voice = readJsonObject(settings);
  state_ = std::make_unique<State>(model, JsonField(voice, settings.filename().string()), config, threads);
  trimHeap();
}

Voice::~Voice() = default;

uint64_t Voice::memoryNeed(const std::filesystem::path& model) {
  return std::filesystem::file_size(model) * 3 / 2 + kWorkBytes;
}

int Voice::sampleRate() const { return state_->sampleRate(); }

std::vector<float> Voice::speak(std::string_view sentence, float speed) {
  try {
    return state_->speak(sentence, speed);
  } catch (const Ort::Exception& error) {
    fail(ErrorKind::kInvalidInput,
         "the voice cannot say \"{}\". Check that its .onnx and .onnx.json belong together. ONNX Runtime says: {}",
         printable(sentence), error.what());
  }
}

void Voice::interrupt() { state_->setInterrupted(true); }
void Voice::resume() { state_->setInterrupted(false); }

}  // namespace reprise::pipeline
