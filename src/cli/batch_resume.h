#pragma once

#include <filesystem>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "base/mapped_file.h"
#include "cli/batch_input.h"

namespace reprise::cli {

// While an output lacks a good response, a record of what was asked lies beside it. `model` stands for the weights and
// their precision.
std::filesystem::path resumeRecordOf(const std::filesystem::path& output);
void writeResumeRecord(const std::filesystem::path& output, const BatchInput& input, const std::string& model);

// A forgotten --resume must not cost hours of work: where the output is of an unfinished run, it is copied to a name
// that a note gives, with its record.
void setUnfinishedOutputAside(const std::filesystem::path& output);

// The responses of an earlier run that need not run again.
struct FinishedResponses {
  std::map<size_t, std::string_view> byIndex;  // views of the two below
  std::unique_ptr<MappedFile> file;
  std::list<std::string> rewritten;
};

// None where there is no output yet. Throws where one of them answers something other than `input` and `model` now ask.
FinishedResponses readFinishedResponses(const std::filesystem::path& output, const BatchInput& input,
                                        const std::string& model);

}  // namespace reprise::cli
