#include "cli/commands.h"
#include "cli/console.h"
#include "cli/loading.h"

namespace reprise::cli {

void pullCommand(const Options& options) { print(locateModel(options.config.model, Fetch::kLatest).string() + "\n"); }

}  // namespace reprise::cli
