#include <algorithm>
#include <deque>
#include <list>
#include <nlohmann/json.hpp>
#include <set>
#include <vector>

#include "base/error.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/numbers.h"
#include "base/utf8.h"
#include "base/words.h"
#include "cli/answer.h"
#include "cli/batch_input.h"
#include "cli/batch_media.h"
#include "cli/batch_output.h"
#include "cli/batch_resume.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/interrupt.h"
#include "cli/json_lines.h"
#include "cli/loading.h"
#include "cli/output_path.h"

namespace reprise::cli {
namespace {

constexpr int kMostErrorsShown = 10;

std::string fingerprintModel(const OpenedModel& model, const RuntimeConfig& config) {
  // By the files' sizes and times, since another model may have been saved under the same name.
  std::set<std::filesystem::path> files;
  for (const Weight& weight : model.program.weights) files.insert(weight.source.tensor().file->path());
  if (namesDraftFiles(config.draft)) {
    // A head lends its target a matrix, but changes no answer.
    const std::filesystem::path head = locateModel(config.draft);
    if (head != model.path) std::erase_if(files, [&](const auto& file) { return file == head / file.filename(); });
  }
  Hasher hasher;
  for (const std::filesystem::path& file : files) {
    hasher.add(fmt::format("{} {} {}\n", std::filesystem::weakly_canonical(file).string(),
                           std::filesystem::file_size(file),
                           std::filesystem::last_write_time(file).time_since_epoch().count()));
  }
  return hasher
      .add(fmt::format("{} {} {} {}", nameOf(model.precision), static_cast<int>(config.kv), config.window,
                       config.sinkTokens))
      .finishHex();
}

// A name alone would let another adapter pass for the one that gave the finished answers.
void fingerprintAdapters(const OpenedModel& model, BatchInput& input) {
  for (BatchEntry& entry : input.entries) {
    const auto found = model.adapters.find(input.adapterOf(entry));
    if (found != model.adapters.end()) entry.addToFingerprint(found->second.digest);
  }
}

// Feeds the requests to the engine in order, and the responses to the output as they end.
class BatchRun {
 public:
  BatchRun(const BatchInput& input, BatchOutput& output, Generator& generator, std::deque<size_t> waiting, bool timing)
      : input_(input),
        output_(output),
        generator_(generator),
        waiting_(std::move(waiting)),
        done_(input.entries.size() - waiting_.size()),
        timing_(timing) {}

  // Returns early after a signal. Requests that are under way then give no response.
  void run() {
    // The engine runs a batch at a time. With another in its queue, it refills a place in the very next step.
    const size_t window = 2 * static_cast<size_t>(generator_.plan().limits.maxSequences);
    ProgressBar bar("Requests", ProgressBar::Unit::kCount);
    while (!interrupted() && done_ < input_.entries.size()) {
      submitUpTo(window);
      bar.update(done_, input_.entries.size());
      if (!running_.empty()) running_.front().second.next(std::chrono::milliseconds(20));
      collect();
    }
  }

  size_t done() const { return done_; }
  int failed() const { return failed_; }

 private:
  void submitUpTo(size_t window) {
    std::vector<size_t> indexes;
    std::vector<const Generator::Request*> requests;
    while (!waiting_.empty() && running_.size() + requests.size() < window && !interrupted()) {
      const size_t index = waiting_.front();
      waiting_.pop_front();
      const BatchEntry& entry = input_.entries[index];
      if (entry.error) {
        respond(index, {.finishReason = FinishReason::kError, .error = entry.error});
      } else {
        indexes.push_back(index);
        requests.push_back(&entry.request);
      }
    }
    if (requests.empty()) return;
    std::vector<RequestHandle> handles = generator_.submitTogether(requests, input_.settings);
    for (size_t i = 0; i < handles.size(); ++i) running_.emplace_back(indexes[i], std::move(handles[i]));
  }

  void collect() {
    running_.remove_if([&](const auto& request) {
      if (!request.second.finished()) return false;
      respond(request.first, request.second.result());
      return true;
    });
  }

  void respond(size_t index, GenerationResult result) {
    const BatchEntry& entry = input_.entries[index];
    if (result.error) {
      result.error = Error(result.error->kind(), fmt::format("{}: {}", entry.place, result.error->what()));
      if (++failed_ <= kMostErrorsShown) printError(result.error->what());
    }
    output_.add(index, responseToJson(result, entry.messages, index, index / input_.batchSize, timing_));
    ++done_;
  }

  const BatchInput& input_;
  BatchOutput& output_;
  Generator& generator_;
  std::deque<size_t> waiting_;
  std::list<std::pair<size_t, RequestHandle>> running_;
  size_t done_;
  bool timing_;
  int failed_ = 0;
};

// --lora wins over the file's list.
RuntimeConfig withAdapters(RuntimeConfig config, const BatchInput& input) {
  const std::set<std::string> named = input.namedAdapters();
  for (const auto& [name, path] : config.loraWeightsMap) {
    if (named.contains(name)) continue;
    logWarning("no request uses the adapter \"{}\". Name it in lora_name, or with --lora-name.", printable(name));
  }
  config.loraWeightsMap.insert(input.adapters.begin(), input.adapters.end());
  return config;
}

void noteRawPrompts(const BatchInput& input, const OpenedModel& model) {
  const auto wantsTemplate = [&](const BatchEntry& entry) {
    return !entry.request.messages.empty() &&
           entry.request.applyChatTemplate.value_or(input.settings.applyChatTemplate.value_or(true));
  };
  if (!model.chatTemplate && std::ranges::any_of(input.entries, wantsTemplate)) {
    printNote("note: this model has no chat template, so it completes the messages as raw text.");
  }
}

void conclude(const BatchRun& run, size_t requests, const BatchOutput& output) {
  const bool isFile = !output.file().empty();
  const std::string total = counted(static_cast<int64_t>(requests), "request");
  if (run.done() < requests) {
    printNote(fmt::format("Stopped after {} of {}.{}", withCommas(static_cast<int64_t>(run.done())), total,
                          isFile ? " Run the same command with --resume to do the rest." : ""));
    throw Interrupted{};
  }
  if (run.failed() > 0) {
    fail(ErrorKind::kInvalidInput, "{} of {} failed, and the output says why.{}", withCommas(run.failed()), total,
         isFile ? " After a fix, --resume runs only those." : "");
  }
  if (isFile) std::filesystem::remove(resumeRecordOf(output.file()));
}

}  // namespace

void batchCommand(const Options& options) {
  BatchInput input = readBatchInput(options.input, options.settings);
  input.batchSize = options.batch.size.value_or(input.batchSize);
  BatchOutput output(options.output, options.input, input.format);
  const bool isFile = !output.file().empty();
  if (options.batch.resume && !isFile) throw UsageError("--resume needs a file as the output.");
  if (isFile) checkOutputFile(resumeRecordOf(output.file()), options.input);

  const RuntimeConfig config = withAdapters(options.config, input);
  OpenedModel model = openWithProgress(config);
  if (isFile) checkOutputFile(options.output, model.path);
  noteRawPrompts(input, model);
  const std::string modelFingerprint = fingerprintModel(model, config);
  fingerprintAdapters(model, input);
  if (isFile) fingerprintMedia(config, input);
  FinishedResponses finished;
  if (options.batch.resume) finished = readFinishedResponses(output.file(), input, modelFingerprint);
  std::deque<size_t> waiting;
  for (size_t index = 0; index < input.entries.size(); ++index) {
    if (!finished.byIndex.contains(index)) waiting.push_back(index);
  }
  const auto together = static_cast<int>(std::clamp<size_t>(waiting.size(), 1, input.batchSize));
  const auto generator = loadGenerator(std::move(model), config, together);

  // An earlier output is replaced only now, when the run can no longer fail to start.
  const DeferInterrupts defer;
  if (isFile && !options.batch.resume) setUnfinishedOutputAside(output.file());
  output.start(std::exchange(finished, {}).byIndex);
  if (isFile) writeResumeRecord(output.file(), input, modelFingerprint);
  const Stopwatch clock;
  BatchRun run(input, output, *generator, std::move(waiting), options.timing);
  run.run();
  output.finish();
  const LLMPrefillMetrics prefill = generator->metrics().prefill;
  printStatus(fmt::format("[{} computed, {} reused and {} in {:.1f} s]",
                          counted(prefill.computedTokens, "prompt token"), withCommas(prefill.reusedTokens),
                          counted(generator->metrics().generation.generatedTokens, "generated token"),
                          clock.seconds()));
  conclude(run, input.entries.size(), output);
}

}  // namespace reprise::cli
