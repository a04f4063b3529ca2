#include "cli/output_path.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>

#include "base/files.h"
#include "cli/commands.h"

namespace reprise::cli {

namespace fs = std::filesystem;

bool isStream(const fs::path& path) {
  std::error_code ignored;
  // A descriptor that the shell has opened may be a log to add to.
  const bool descriptor =
      path == "/dev/stderr" || path.parent_path() == "/dev/fd" || path.parent_path() == "/proc/self/fd";
  return descriptor || fs::is_other(path, ignored);
}

fs::path checkOutputFile(const fs::path& output, const fs::path& input) {
  std::error_code error;
  if (output.empty() || isStream(output)) throw UsageError("the output must be a file. Give its name with -o.");
  if (fs::equivalent(output, input, error)) {
    throw UsageError(fmt::format("the output {} is the input, which would be lost. Give another.", output.string()));
  }
  if (fs::is_directory(output, error) || !output.has_filename()) failOnFile("write", output, EISDIR);
  // A rename would replace even a file that its owner has made read-only.
  if (access(output.c_str(), W_OK) != 0 && errno != ENOENT) failOnFile("write", output, errno);
  // A loop of links has already failed above.
  fs::path file = output;
  while (fs::is_symlink(file, error)) file = file.parent_path() / fs::read_symlink(file);
  const AtomicFile trial(file);
  return file;
}

}  // namespace reprise::cli
