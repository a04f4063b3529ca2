#include <utility>

#include "api/reply.h"
#include "reprise/runtime.h"

namespace reprise {

RequestHandle::RequestHandle(std::unique_ptr<State> state) : state_(std::move(state)) {}
RequestHandle::RequestHandle(RequestHandle&& other) noexcept = default;
RequestHandle& RequestHandle::operator=(RequestHandle&& other) noexcept = default;
RequestHandle::~RequestHandle() = default;

StreamChunk RequestHandle::next() { return state_->reply->next(std::nullopt); }

StreamChunk RequestHandle::next(std::chrono::milliseconds timeout) { return state_->reply->next(timeout); }

GenerationResult RequestHandle::result() const { return state_->reply->result(); }

void RequestHandle::cancel() { state_->reply->cancel(); }

bool RequestHandle::finished() const { return state_->reply->finished(); }

PrefillProgress RequestHandle::prefillProgress() const { return state_->reply->prefillProgress(); }

}  // namespace reprise
