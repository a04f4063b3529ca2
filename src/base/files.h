#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "base/descriptor.h"

namespace reprise {

// Throws the Error that fits an errno value: "cannot <verb> <path>: <cause>. <fix>".
[[noreturn]] void failOnFile(std::string_view verb, const std::filesystem::path& path, int error);

// A dangling link counts, so that reading it gives an error with its name.
bool isPresent(const std::filesystem::path& path);

// Reads a file or a pipe to its end, and refuses one of more than `maxBytes`.
std::string readFile(const std::filesystem::path& path, size_t maxBytes);

// Through an AtomicFile.
void writeFile(const std::filesystem::path& path, std::string_view content);

// Writes beside `path`, and takes its place on commit, so that no reader ever sees half a file.
class AtomicFile {
 public:
  explicit AtomicFile(std::filesystem::path path);
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(bytesOfText(text)); }
  void commit();

 private:
  std::filesystem::path path_;
  std::filesystem::path temporary_;
  Descriptor file_;
};

}  // namespace reprise
