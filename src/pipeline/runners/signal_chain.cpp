#include "pipeline/runners/signal_chain.h"

#include <algorithm>
#include <utility>

namespace reprise::pipeline {

SignalChain::SignalChain(std::vector<SignalProgram> programs, int pieceRows)
    : outputWidth_(programs.back().outputWidth()) {
  int before = 0;
  int after = 0;
  for (auto signal = programs.rbegin(); signal != programs.rend(); ++signal) {
    before += signal->before;
    after += signal->after;
    links_.push_front({{std::move(signal->program), oneSequenceOf(before + pieceRows + after)}, before, after});
  }
}

uint64_t SignalChain::bytes(const Backend& backend) const {
  uint64_t sum = 0;
  for (const Link& link : links_) sum += link.model.bytes(backend);
  return sum;
}

void SignalChain::load(const Backend& backend) {
  for (Link& link : links_) link.model.load(backend);
}

std::optional<ValueRows> SignalChain::run(std::span<const float> input, int64_t first, int count,
                                          const AbandonToken& abandon) {
  const int64_t length = std::ssize(input) / inputWidth();
  ValueRows rows{input.data(), inputWidth(), inputWidth()};
  int64_t start = 0;  // of `rows`, in the signal
  const auto from = [&](int64_t row) {
    return ValueRows{rows.data + (row - start) * rows.stride, rows.width, rows.stride};
  };
  for (auto& [model, before, after] : links_) {
    const int64_t begin = std::max<int64_t>(first - before, 0);
    const int64_t end = std::min(first + count + after, length);
    StepInputs& inputs = model.inputs();
    inputs.clear();
    inputs.addRows(static_cast<int>(end - begin));
    for (int row = 0; row < inputs.rows(); ++row) std::ranges::copy(from(begin)[row], inputs.input({}, row).begin());
    if (!model.step([&abandon] { return abandon.requested(); })) return std::nullopt;
    rows = model.result();
    start = begin;
  }
  return from(first);
}

}  // namespace reprise::pipeline
