#include "cli/commands.h"
#include "cli/console.h"
#include "cli/loading.h"

namespace reprise::cli {

void pullCommand(const Options& options) {
  if (namesPipeline(options.config.model)) return pullPipeline(options.config.model);
  print(locateModel(options.config.model, Fetch::kLatest).string() + "\n");
}

}  // namespace reprise::cli
