#include <fmt/core.h>

#include "base/numbers.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/interrupt.h"
#include "cli/loading.h"
#include "cli/output_path.h"
#include "device/sizing.h"
#include "formats/checkpoint.h"
#include "models/gguf_export.h"

namespace reprise::cli {

void quantizeCommand(const Options& options) {
  if (options.output.extension() != ".gguf") throw UsageError("the output's name must end in .gguf.");
  // First, so that no download is spent on an output that cannot be written.
  checkOutputFile(options.output, options.config.model);
  const Checkpoint checkpoint = openCheckpoint(locateModel(options.config.model));
  const std::filesystem::path output = checkOutputFile(options.output, checkpoint.path);

  const Precision precision = precisionOf(options.config.weights);
  const DeferInterrupts defer;
  ProgressBar bar("Writing", ProgressBar::Unit::kBytes);
  const uint64_t bytes = exportGguf(checkpoint, precision, output, [&](uint64_t done, uint64_t total) {
    throwIfInterrupted();
    bar.update(done, total);
  });
  printStatus(fmt::format("Wrote {}: {}", options.output.string(), formatBytes(bytes)));
}

}  // namespace reprise::cli
