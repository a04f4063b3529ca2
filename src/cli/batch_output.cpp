#include "cli/batch_output.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <nlohmann/json.hpp>

#include "base/descriptor.h"
#include "base/files.h"
#include "cli/console.h"
#include "cli/json_lines.h"
#include "cli/output_path.h"

namespace reprise::cli {
namespace {

bool writeAt(FILE* file, uint64_t offset, std::string_view text) {
  return writeAllAt(fileno(file), bytesOfText(text), offset);
}

}  // namespace

BatchOutput::BatchOutput(const std::filesystem::path& path, const std::filesystem::path& input, BatchFormat format)
    : name_(path) {
  if (format == BatchFormat::kJson) {
    head_ = fmt::format("{{\"input_file\":{},\"responses\":[\n", toJsonLine(input.string()));
    separator_ = ",\n";
    tail_ = "\n]}\n";
  }
  end_ = head_.size();
  if (path == "-" || path == "/dev/stdout") return;
  if (isStream(path)) {
    stream_.reset(std::fopen(path.c_str(), "ae"));
    if (!stream_) failOnFile("write", path, errno);
  } else {
    file_ = checkOutputFile(path, input);
  }
}

void BatchOutput::start(const std::map<size_t, std::string_view>& kept) {
  if (file_.empty()) {
    journal_.reset(std::tmpfile());
    if (!journal_) failOnFile("write", "a temporary file", errno);
    return;
  }
  AtomicFile file(file_);
  file.write(head_);
  for (const auto& [index, response] : kept) {
    file.write(separator(responses_.empty()));
    file.write(response);
    record(index, response.size());
  }
  file.write(tail(responses_.empty()));
  file.commit();
  journal_.reset(std::fopen(file_.c_str(), "r+e"));
  if (!journal_) failOnFile("write", name_, errno);
}

void BatchOutput::add(size_t index, std::string_view response) {
  const bool first = responses_.empty();
  // One write, so that the file is never seen without its tail.
  std::string text(separator(first));
  text.reserve(text.size() + response.size() + tail(false).size());
  if (!writeAt(journal_.get(), end_, text.append(response).append(tail(false)))) {
    const int error = errno;
    // The old tail needs no new room, so even a full disk is left with a valid file.
    const auto oldSize = static_cast<off_t>(end_ + tail(first).size());
    if (ftruncate(fileno(journal_.get()), oldSize) == 0) writeAt(journal_.get(), end_, tail(first));
    failOnFile("write", name_, error);
  }
  record(index, response.size());
}

void BatchOutput::finish() {
  if (stream_) {
    writeInOrder([&](std::string_view text) { std::fwrite(text.data(), 1, text.size(), stream_.get()); });
    if (std::fflush(stream_.get()) != 0 || std::ferror(stream_.get()) != 0) failOnFile("write", name_, errno);
  } else if (file_.empty()) {
    writeInOrder(print);
  } else if (inOrder_) {
    if (fsync(fileno(journal_.get())) != 0) failOnFile("write", name_, errno);
  } else {
    AtomicFile file(file_);
    writeInOrder([&](std::string_view text) { file.write(text); });
    file.commit();
  }
}

void BatchOutput::record(size_t index, size_t size) {
  inOrder_ = inOrder_ && (responses_.empty() || responses_.rbegin()->first < index);
  end_ += separator(responses_.empty()).size();
  responses_[index] = {end_, size};
  end_ += size;
}

void BatchOutput::writeInOrder(const Write& write) const {
  write(head_);
  std::string response;
  for (const auto& [index, extent] : responses_) {
    response.resize(extent.size);
    errno = EIO;  // for a file that has been cut short
    if (!readAllAt(fileno(journal_.get()), std::as_writable_bytes(std::span(response)), extent.offset)) {
      failOnFile("read back", name_, errno);
    }
    write(separator(index == responses_.begin()->first));
    write(response);
  }
  write(tail(responses_.empty()));
}

}  // namespace reprise::cli
