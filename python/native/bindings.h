#pragma once

#include <nanobind/nanobind.h>

#include <optional>
#include <string_view>
#include <vector>

#include "reprise/config.h"
#include "reprise/error.h"
#include "reprise/request.h"
#include "reprise/response.h"

// Dicts and tuples cross the boundary, and python/reprise gives them types. A tuple has the order of its dataclass.
namespace reprise::python {

namespace nb = nanobind;

RuntimeConfig readConfig(nb::handle options);
LLMGenerationRequest::Request readRequest(nb::handle fields);

nb::object toPython(std::string_view text);  // bytes that are no UTF-8 become U+FFFD
nb::object toPython(const std::optional<Error>& error);
nb::dict toPython(const StreamChunk& chunk);
nb::dict toPython(const GenerationResult& result);

template <class Items, class Convert>
nb::list listOf(const Items& items, const Convert& convert) {
  nb::list list;
  for (const auto& item : items) list.append(convert(item));
  return list;
}

// From the bytes of an array of floats.
std::vector<float> samplesOf(const nb::bytes& floats);

void bindAudio(nb::module_& module);
void bindRuntime(nb::module_& module);
void bindPipeline(nb::module_& module);

}  // namespace reprise::python
