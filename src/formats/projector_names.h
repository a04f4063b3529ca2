#pragma once

#include <set>
#include <string>
#include <string_view>

// A GGUF model keeps its image encoder in a second GGUF, with "mmproj" in its name.
namespace reprise {

bool isProjectorName(std::string_view file);

// Of the files in a folder or a repository, the projector that goes with `model`, or nothing. It is one that is named
// after the model, or any where the files are all of that model. With no model, it is any.
std::string chooseProjector(std::string_view model, const std::set<std::string>& files);

// Whether a folder is named like "Q4_K_M". Repositories put big models into those, and leave the projector outside.
bool isPrecisionName(std::string_view folder);

}  // namespace reprise
