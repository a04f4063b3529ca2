#include "formats/tensor_reads.h"

#include <utility>

namespace reprise {
namespace {

thread_local TensorReads* currentReads = nullptr;

std::string tensorPath(const std::filesystem::path& folder, std::string_view name) {
  return (folder / name).lexically_normal().string();
}

}  // namespace

TensorReads::TensorReads() : outer_(std::exchange(currentReads, this)) {}

TensorReads::~TensorReads() { currentReads = outer_; }

bool TensorReads::contains(const std::filesystem::path& folder, std::string_view name) const {
  return paths_.contains(tensorPath(folder, name));
}

void TensorReads::note(const std::filesystem::path& folder, std::string_view name) {
  if (currentReads != nullptr) currentReads->paths_.insert(tensorPath(folder, name));
}

}  // namespace reprise
