#include <algorithm>
#include <exception>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/core_turn.h"
#include "base/error.h"
#include "base/system.h"
#include "engine/current_error.h"
#include "pipeline/names.h"
#include "reprise/pipeline.h"

namespace reprise::pipeline {
namespace {

template <class Names, class Enum>
const char* nameOf(const Names& names, Enum value) {
  const auto index = static_cast<size_t>(value);
  return index < names.size() ? names[index] : "unknown";
}

}  // namespace

const char* toString(FinishReason reason) { return nameOf(kFinishReasonNames, reason); }
const char* toString(OnMissing onMissing) { return nameOf(kOnMissingNames, onMissing); }
const char* toString(PortKind kind) { return nameOf(kPortKindNames, kind); }
const char* toString(StageKind kind) { return nameOf(kStageKindNames, kind); }
const char* toString(StageStatus status) { return nameOf(kStageStatusNames, status); }
const char* toString(Transport transport) { return nameOf(kTransportNames, transport); }

// The wakes run under the lock, so that `reset` can wait for them.
void AbandonToken::request() {
  const std::lock_guard lock(mutex_);
  requested_ = true;
  for (const std::function<void()>& wake : std::exchange(wakes_, {})) wake();
}

void AbandonToken::reset() {
  const std::lock_guard lock(mutex_);
  requested_ = false;
  wakes_.clear();
}

void AbandonToken::onRequest(std::function<void()> wake) {
  if (!wake) return;
  const std::lock_guard lock(mutex_);
  if (requested_) {
    wake();
  } else {
    wakes_.push_back(std::move(wake));
  }
}

bool Route::contains(std::string_view stage) const { return std::ranges::find(stages, stage) != stages.end(); }

int SharedResources::threads() const { return runtime.threads > 0 ? runtime.threads : usableCores(); }

void SharedResources::withCores(const std::function<void()>& work) const {
  const CoreTurn turn(threads());
  work();
}

void IStage::stepCohort(const std::vector<StageExecContext*>& members, std::vector<StageStatus>& statuses) {
  if (members.size() > 1) {
    fail(ErrorKind::kUnsupported,
         "it steps one request at a time, but was given {}. Set its max_batch to 1, or override stepCohort.",
         members.size());
  }
  statuses.resize(members.size());
  if (!members.empty()) statuses.front() = step(*members.front());
}

void IStage::stepInTurn(const std::vector<StageExecContext*>& members, std::vector<StageStatus>& statuses) {
  statuses.resize(members.size());
  for (size_t index = 0; index < members.size(); ++index) {
    try {
      statuses[index] = step(*members[index]);
    } catch (const std::exception&) {
      members[index]->error = currentError();
      statuses[index] = StageStatus::kFailed;
    }
  }
}

Json IStage::diagnostics(const RequestSlot& /*slot*/) const { return Json::object(); }

}  // namespace reprise::pipeline
