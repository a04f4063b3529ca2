#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <functional>
#include <regex>
#include <set>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "formats/checkpoint.h"
#include "support/temp_dir.h"

namespace reprise::testing {

// While it lives, it notes each tensor that this thread asks a Checkpoint for.
class TensorReads {
 public:
  TensorReads() {
    read().clear();
    onTensorRead = [](const Checkpoint& owner, std::string_view name) { read().insert(pathOf(owner.folder, name)); };
  }
  ~TensorReads() { onTensorRead = nullptr; }

  bool contains(const std::filesystem::path& folder, std::string_view name) const {
    return read().contains(pathOf(folder, name));
  }

 private:
  static std::string pathOf(const std::filesystem::path& folder, std::string_view name) {
    return (folder / name).lexically_normal().string();
  }
  static std::set<std::string>& read() {
    static std::set<std::string> paths;
    return paths;
  }
};

// A model at its published size, whose weights are all zero and take no room on disk. It is a copy of a fixture's
// folder, in which each listing by tools/published_layout.py has become a sparse safetensors file.
class PublishedModel {
 public:
  explicit PublishedModel(const std::filesystem::path& fixture) {
    std::filesystem::copy(fixture, folder(), std::filesystem::copy_options::recursive);
    for (const auto& entry : std::filesystem::recursive_directory_iterator(fixture)) {
      if (!entry.path().string().ends_with(".safetensors.txt")) continue;
      writeSparse(entry.path(), entry.path().lexically_relative(fixture).replace_extension());
    }
  }

  const std::filesystem::path& folder() const { return temp_.path(); }
  size_t tensorCount() const { return tensors_.size(); }

  // Calls `open`, which throws for a tensor that is missing or has another shape. Then it gives each tensor that was
  // neither read nor ignored, or was both, and each pattern that ignores nothing. Those match "subfolder/name".
  std::vector<std::string> misfits(const std::function<void()>& open, const std::vector<std::string>& ignored) const {
    const TensorReads reads;
    open();
    const std::vector<std::regex> patterns(ignored.begin(), ignored.end());
    std::vector<int> matches(patterns.size());
    std::vector<std::string> found;
    for (const auto& [subfolder, name] : tensors_) {
      const std::string path = (subfolder / name).string();
      size_t pattern = 0;
      while (pattern < patterns.size() && !std::regex_match(path, patterns[pattern])) ++pattern;
      const bool isIgnored = pattern < patterns.size();
      if (isIgnored) ++matches[pattern];
      if (reads.contains(folder() / subfolder, name) != isIgnored) continue;
      found.push_back(path + (isIgnored ? " is ignored, but was read" : " was not read"));
    }
    for (size_t pattern = 0; pattern < patterns.size(); ++pattern) {
      if (matches[pattern] == 0) found.push_back(ignored[pattern] + " matches nothing");
    }
    return found;
  }

 private:
  static void expand(const std::string& pattern, std::vector<std::string>& names) {
    const size_t open = pattern.find('{');
    if (open == std::string::npos) return names.push_back(pattern);
    const int last = std::stoi(pattern.substr(pattern.find('-', open) + 1));
    for (int index = std::stoi(pattern.substr(open + 1)); index <= last; ++index) {
      expand(fmt::format("{}{}{}", pattern.substr(0, open), index, pattern.substr(pattern.find('}') + 1)), names);
    }
  }

  void writeSparse(const std::filesystem::path& listing, const std::filesystem::path& file) {
    std::string header;
    uint64_t end = 0;
    std::ifstream lines(listing);
    for (std::string pattern, type, shape; lines >> pattern >> type >> shape;) {
      uint64_t bytes = std::stoi(type.substr(type.size() - 2)) / 8;
      std::istringstream sizes(shape.substr(1));
      for (uint64_t size = 0; sizes >> size; sizes.ignore()) bytes *= size;
      std::vector<std::string> names;
      expand(pattern, names);
      for (const std::string& name : names) {
        header += fmt::format(R"({}"{}":{{"dtype":"{}","shape":{},"data_offsets":[{},{}]}})",
                              header.empty() ? '{' : ',', name, type, shape, end, end + bytes);
        end += bytes;
        tensors_.emplace_back(file.parent_path(), name);
      }
    }
    header += '}';
    header.append(-header.size() % sizeof(uint64_t), ' ');
    const uint64_t length = header.size();
    header.insert(0, reinterpret_cast<const char*>(&length), sizeof length);
    std::filesystem::resize_file(temp_.write(file, header), header.size() + end);
  }

  TempDir temp_;
  std::vector<std::pair<std::filesystem::path, std::string>> tensors_;
};

}  // namespace reprise::testing
