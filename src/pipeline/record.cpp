#include "pipeline/record.h"

#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/utf8.h"

namespace reprise::pipeline {
namespace {

constexpr std::array kCallNames = {"admit", "prepare", "step", "finish", "diagnostics"};

int64_t microseconds(double seconds) { return std::llround(seconds * 1e6); }
double milliseconds(double seconds) { return static_cast<double>(microseconds(seconds)) / 1e3; }

Json timingJson(const StageTiming& stage) {
  return {{"lane", stage.lane},
          {"steps", stage.steps},
          {"start_ms", milliseconds(stage.startSeconds)},
          {"first_output_ms", stage.firstOutputSeconds > 0 ? Json(milliseconds(stage.firstOutputSeconds)) : Json()},
          {"end_ms", milliseconds(stage.endSeconds)},
          {"busy_ms", milliseconds(stage.busySeconds)}};
}

// Each stage has a track of its own.
Json event(const std::string& name, const char* phase, RequestId request, size_t stage, double seconds) {
  return {{"name", name}, {"ph", phase}, {"pid", request}, {"tid", stage + 1}, {"ts", microseconds(seconds)}};
}

Json spanEvent(const std::string& name, RequestId request, size_t stage, double start, double end) {
  Json span = event(name, "X", request, stage, start);
  span["dur"] = microseconds(end) - microseconds(start);
  return span;
}

}  // namespace

Json Result::diagnostics() const {
  Json all = Json::object();
  if (!details_) return all;
  for (const auto& [stage, report] : details_->diagnostics) {
    if (report) all[stage] = *report;
  }
  return all;
}

Json Result::report() const {
  Json timings = {{"queue_ms", milliseconds(queueSeconds)},
                  {"total_ms", milliseconds(totalSeconds)},
                  {"executor_ms", milliseconds(executorSeconds)},
                  {"stages", Json::object()}};
  for (const StageTiming& stage : stages) timings["stages"][stage.stage] = timingJson(stage);
  Json report = {{"request_id", requestId}, {"finish_reason", toString(reason)}};
  if (error) report["error"] = sanitizeUtf8(error->what());
  report["route"] = route.stages;
  report["timings"] = std::move(timings);
  report["diagnostics"] = diagnostics();
  return report;
}

Json Result::trace() const {
  Json events = Json::array();
  for (size_t index = 0; index < stages.size(); ++index) {
    const StageTiming& stage = stages[index];
    Json track = event("thread_name", "M", requestId, index, 0);
    track["args"]["name"] = fmt::format("{} (lane {})", stage.stage, stage.lane);
    events.push_back(std::move(track));
    if (stage.startSeconds > 0)
      events.push_back(spanEvent(stage.stage, requestId, index, stage.startSeconds, stage.endSeconds));
    if (stage.firstOutputSeconds > 0) {
      events.push_back(event(stage.stage + " first output", "i", requestId, index, stage.firstOutputSeconds));
    }
  }
  Json trace = {{"displayTimeUnit", "ms"}};
  if (details_) {
    for (const Details::Span& span : details_->spans) {
      Json call = spanEvent(kCallNames[static_cast<size_t>(span.call)], requestId, span.stage, span.startSeconds,
                            span.endSeconds);
      call["cat"] = stages[span.stage].stage;
      if (span.call == Call::kStep) call["args"]["cohort"] = span.cohort;
      events.push_back(std::move(call));
    }
    if (details_->droppedSpans > 0) trace["otherData"]["dropped_events"] = details_->droppedSpans;
  }
  trace["traceEvents"] = std::move(events);
  return trace;
}

}  // namespace reprise::pipeline
