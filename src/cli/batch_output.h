#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "cli/batch_input.h"

namespace reprise::cli {

// A batch's responses, one a line. Each is added to the file as it arrives, together with the brackets that close the
// file, so that a killed run leaves valid JSON. `finish` puts them in request order.
class BatchOutput {
 public:
  // Checks that `path` can be written, and changes nothing. A pipe, a device or "-" gets everything at the end.
  BatchOutput(const std::filesystem::path& path, const std::filesystem::path& input, BatchFormat format);

  // Empty where the output is no file.
  const std::filesystem::path& file() const { return file_; }

  // Replaces the file by one with just these responses, by request index.
  void start(const std::map<size_t, std::string_view>& kept);
  void add(size_t index, std::string_view response);
  void finish();

 private:
  using File = std::unique_ptr<FILE, int (*)(FILE*)>;
  using Write = std::function<void(std::string_view)>;
  struct Extent {
    uint64_t offset = 0;
    size_t size = 0;
  };

  std::string_view separator(bool first) const { return first ? "" : separator_; }
  std::string_view tail(bool empty) const { return tail_.substr(empty ? 1 : 0); }
  void record(size_t index, size_t size);
  void writeInOrder(const Write& write) const;

  std::filesystem::path name_;
  std::filesystem::path file_;
  File stream_{nullptr, std::fclose};
  File journal_{nullptr, std::fclose};  // the file itself, or else a temporary one
  std::string head_;
  std::string_view separator_ = "\n";
  std::string_view tail_ = "\n";
  std::map<size_t, Extent> responses_;
  uint64_t end_ = 0;  // where the tail starts
  bool inOrder_ = true;
};

}  // namespace reprise::cli
