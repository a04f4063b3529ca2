#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <string_view>

namespace reprise {

// While it lives, it notes each tensor that this thread asks a Checkpoint for. That shows what a model leaves unread.
class TensorReads {
 public:
  TensorReads();
  ~TensorReads();
  TensorReads(const TensorReads&) = delete;
  TensorReads& operator=(const TensorReads&) = delete;

  bool contains(const std::filesystem::path& folder, std::string_view name) const;

  static void note(const std::filesystem::path& folder, std::string_view name);

 private:
  TensorReads* outer_;
  std::set<std::string> paths_;
};

}  // namespace reprise
