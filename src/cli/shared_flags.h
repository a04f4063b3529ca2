#pragma once

#include <string>

#include "cli/commands.h"
#include "cli/flags.h"

// The groups of flags that several commands take.
namespace reprise::cli {

// With `positional`, the name needs no -m before it.
void addModel(CommandSyntax& command, RuntimeConfig& config, bool positional = false);
void addWeights(CommandSyntax& command, RuntimeConfig& config, const std::string& help);
void addLoading(CommandSyntax& command, RuntimeConfig& config, bool positional = false);

// Both return --cache-dir.
Flag& addCacheDir(CommandSyntax& command, RuntimeConfig& config, const std::string& help);
Flag& addCache(CommandSyntax& command, Options& options);

// Adapters and speculation.
void addCompanions(CommandSyntax& command, RuntimeConfig& config);
void addAdapterChoice(CommandSyntax& command, GenerationSettings& settings, const std::string& byDefault);

void addSampling(CommandSyntax& command, GenerationSettings& settings, const std::string& defaults,
                 const std::string& thinking = "off");

}  // namespace reprise::cli
