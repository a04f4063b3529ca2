#include "reprise/runtime.h"

#include <functional>
#include <memory>

#include "bindings.h"
#include "keywords.h"
#include "waiting.h"

namespace reprise::python {
namespace {

class Handle {
 public:
  explicit Handle(RequestHandle request) : request_(std::make_shared<RequestHandle>(std::move(request))) {}

  nb::dict next() {
    StreamChunk chunk;
    waitUntil([&] {
      chunk = request_->next(kBetweenSignalChecks);
      return chunk.finishReason != FinishReason::kNotFinished || !chunk.tokenIds.empty() || !chunk.text.empty();
    });
    return toPython(chunk);
  }

  nb::dict result() const {
    return toPython(interruptibly([request = request_] { return request->result(); }));
  }

  void cancel() { request_->cancel(); }

 private:
  std::shared_ptr<RequestHandle> request_;
};

class Runtime {
 public:
  explicit Runtime(const nb::dict& options)
      : runtime_(
            interruptibly([config = readConfig(options)] { return makeForThisProcess<LLMInferenceRuntime>(config); })) {
  }

  // Tokenizing, compiling a guide and transcribing all happen here.
  Handle submit(const nb::dict& fields) {
    return Handle(
        interruptibly([runtime = loaded(), request = readRequest(fields)] { return runtime->submit(request); }));
  }

  bool savePrompt(nb::handle prompt, nb::handle adapter) {
    std::string text;
    std::string name;
    read(prompt, "the prompt", text);
    read(adapter, "lora_name", name);
    return interruptibly(
        [runtime = loaded(), text, name] { return runtime->genAndSaveSystemPromptKVCache(text, name); });
  }

  nb::list savedPrompts() const {
    const auto saved = interruptibly([runtime = loaded()] { return runtime->listSystemPromptKVCaches(); });
    return listOf(saved, [](const SystemPromptKVCache& one) {
      return nb::make_tuple(toPython(one.kvCacheContent.id), toPython(one.systemPrompt),
                            listOf(one.tokenizedPrompt, std::identity()), one.kvCacheContent.bytes);
    });
  }

  bool releasePrompt(const char* id) {
    const SystemPromptKVCache saved{.kvCacheContent = {id}};
    return interruptibly([runtime = loaded(), saved] { return runtime->releaseSystemPromptKVCache(saved); });
  }

  nb::tuple metrics() const {
    const auto [prefill, generation, media] = interruptibly([runtime = loaded()] {
      return std::tuple(runtime->getPrefillMetrics(), runtime->getGenerationMetrics(), runtime->getMultimodalMetrics());
    });
    return nb::make_tuple(
        nb::make_tuple(prefill.totalRuns, prefill.reusedTokens, prefill.computedTokens, prefill.seconds),
        nb::make_tuple(generation.totalRuns, generation.generatedTokens, generation.preemptions, generation.seconds,
                       generation.draftSteps, generation.draftedTokens, generation.acceptedTokens),
        nb::make_tuple(media.totalImages, media.totalImageTokens, media.encodedImages, media.totalAudios,
                       media.totalAudioTokens, media.imageSeconds, media.audioSeconds));
  }

  void close() {
    std::shared_ptr<LLMInferenceRuntime> last = std::move(runtime_);
    const WithoutGil others;
    last.reset();
  }

 private:
  std::shared_ptr<LLMInferenceRuntime> loaded() const {
    if (!runtime_) throw Error(ErrorKind::kInvalidInput, "the runtime is closed. Make a new one.");
    return runtime_;
  }

  std::shared_ptr<LLMInferenceRuntime> runtime_;
};

}  // namespace

void bindRuntime(nb::module_& module) {
  nb::class_<Handle>(module, "Handle")
      .def("next", &Handle::next)
      .def("result", &Handle::result)
      .def("cancel", &Handle::cancel);
  nb::class_<Runtime>(module, "Runtime")
      .def(nb::init<const nb::dict&>())
      .def("submit", &Runtime::submit)
      .def("save_prompt", &Runtime::savePrompt)
      .def("saved_prompts", &Runtime::savedPrompts)
      .def("release_prompt", &Runtime::releasePrompt)
      .def("metrics", &Runtime::metrics)
      .def("close", &Runtime::close);
}

}  // namespace reprise::python
