#include "reprise/pipeline.h"

#include <memory>
#include <nlohmann/json.hpp>

#include "api/known_models.h"
#include "base/news.h"
#include "bindings.h"
#include "formats/json_field.h"
#include "keywords.h"
#include "waiting.h"

namespace reprise::python {
namespace {

using namespace std::chrono_literals;

struct Stages {
  Stages(const pipeline::PipelineConfig& config, const RuntimeConfig& runtime)
      : shared{.runtime = runtime}, running(config, shared) {
    running.start();
  }

  pipeline::SharedResources shared;
  pipeline::Pipeline running;
};

pipeline::PipelineConfig describe(const std::string& source, const std::string& runner, const std::string& config) {
  return runner.empty() ? pipeline::readPipeline(source, config) : pipeline::singleStage(runner, source, config);
}

// One request, with all that the pipeline borrows for it.
class Run {
 public:
  Run(std::shared_ptr<Stages> stages, const nb::dict& fields) : stages_(std::move(stages)) {
    Keywords given(fields);
    pipeline::Request request{.wake = [news = news_] { news->tell(); }};
    bindInputs(given, request.payload);
    if (!given.find("text_sink").is_none()) request.textSink = &textSink_;
    if (!given.find("audio_sink").is_none()) request.audioSink = &audioSink_;
    if (!given.find("video_sink").is_none()) request.videoSink = &videoSink_;
    const WithoutGil others;
    id_ = stages_->running.submit(std::move(request));
  }
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;
  ~Run() {
    if (!id_) return;
    stages_->running.cancel(*id_);
    const WithoutGil others;
    stages_->running.take(*id_);
  }

  // What is new in each sink. The last also has the report and any error.
  nb::tuple next() {
    if (!id_) throw Error(ErrorKind::kInvalidInput, "the request has ended.");
    const std::shared_ptr<Stages> stages = stages_;
    const pipeline::RequestId id = *id_;
    waitUntil([&] { return news_->await(kBetweenSignalChecks) || stages->running.finished(id); });
    const bool finished = stages->running.finished(id);
    const nb::tuple rows = nb::make_tuple(drain(textSink_), drain(audioSink_), drain(videoSink_));
    if (!finished) return nb::make_tuple(rows, nb::none(), nb::none());
    id_.reset();
    stages_.reset();
    const pipeline::Result result = stages->running.take(id);
    const std::string report = JsonField(result.report()).dump();
    return nb::make_tuple(rows, toPython(report), toPython(result.error));
  }

  void cancel() {
    if (id_) stages_->running.cancel(*id_);
  }

 private:
  static nb::tuple drain(pipeline::StreamChannel& sink) {
    const pipeline::Chunk chunk = sink.read(0ms);
    return nb::make_tuple(nb::bytes(chunk.bytes.data(), chunk.bytes.size()),
                          listOf(chunk.layout.shape, std::identity()), chunk.layout.rate);
  }

  void bindInputs(Keywords& given, pipeline::PortBindings& payload) {
    given.take("text", text_);
    given.take("messages", messages_);
    given.take("params", params_);
    given.take("image", rgb_);
    if (text_) payload.bind("request:text", pipeline::textValue(*text_));
    if (messages_) payload.bind("request:messages", pipeline::jsonValue(*messages_));
    if (params_) payload.bind("request:params", pipeline::jsonValue(*params_));

    const auto number = [&](const char* name) {
      int value = 0;
      given.take(name, value);
      return value;
    };
    if (rgb_) {
      const std::span bytes(reinterpret_cast<const uint8_t*>(rgb_->data()), rgb_->size());
      payload.bind("request:image",
                   pipeline::imageValue(bytes, number("width"), number("height"), number("frame_rate")));
    }
    if (const nb::object audio = given.find("audio"); !audio.is_none()) {
      samples_ = samplesOf(nb::cast<nb::bytes>(audio));
      payload.bind("request:audio", pipeline::audioValue(samples_, number("sample_rate")));
    }
  }

  std::shared_ptr<Stages> stages_;
  std::shared_ptr<News> news_ = std::make_shared<News>();
  std::optional<std::string> text_, messages_, params_, rgb_;
  std::vector<float> samples_;
  pipeline::StreamChannel textSink_, audioSink_, videoSink_;
  std::optional<pipeline::RequestId> id_;
};

class Pipeline {
 public:
  Pipeline(nb::handle source, const char* runner, const char* config, const nb::dict& options) {
    std::string path;
    read(source, "the source", path);
    stages_ = interruptibly(
        [path, runner = std::string(runner), config = std::string(config), runtime = readConfig(options)] {
          return makeForThisProcess<Stages>(describe(path, runner, config), runtime);
        });
  }

  // Where the inputs of all stages come from.
  nb::list sources() const {
    nb::list all;
    for (const pipeline::StageConfig& stage : loaded()->running.config().stages) {
      for (const pipeline::InputConfig& input : stage.inputs) all.append(toPython(input.from));
    }
    return all;
  }

  Run* submit(const nb::dict& fields) const { return new Run(loaded(), fields); }

  void close() {
    std::shared_ptr<Stages> last = std::move(stages_);
    const WithoutGil others;
    last.reset();
  }

 private:
  const std::shared_ptr<Stages>& loaded() const {
    if (!stages_) throw Error(ErrorKind::kInvalidInput, "the pipeline is closed. Make a new one.");
    return stages_;
  }

  std::shared_ptr<Stages> stages_;
};

}  // namespace

void bindPipeline(nb::module_& module) {
  nb::class_<Run>(module, "Run").def("next", &Run::next).def("cancel", &Run::cancel);
  nb::class_<Pipeline>(module, "Pipeline")
      .def(nb::init<nb::handle, const char*, const char*, const nb::dict&>())
      .def("sources", &Pipeline::sources)
      .def("submit", &Pipeline::submit, nb::rv_policy::take_ownership)
      .def("close", &Pipeline::close);
}

}  // namespace reprise::python
