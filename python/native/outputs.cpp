#include <array>
#include <functional>
#include <vector>

#include "base/enum_names.h"
#include "bindings.h"

namespace reprise::python {
namespace {

nb::object reasonOf(FinishReason reason) {
  return reason == FinishReason::kNotFinished ? nb::none() : toPython(enumName(reason));
}

nb::list logprobsOf(const std::vector<std::vector<LogprobEntry>>& steps) {
  return listOf(steps, [](const std::vector<LogprobEntry>& step) {
    return listOf(step, [](const LogprobEntry& entry) {
      return nb::make_tuple(entry.tokenId, entry.logprob, nb::bytes(entry.piece.data(), entry.piece.size()));
    });
  });
}

nb::tuple callOf(const ToolCall& call) {
  return nb::make_tuple(toPython(call.id), toPython(call.name), toPython(call.arguments));
}

nb::tuple cacheOf(const CacheReport& cache) {
  return nb::make_tuple(toPython(enumName(cache.mode)), toPython(enumName(cache.kind)), cache.matchedTokens,
                        cache.reusedTokens, cache.computedTokens, toPython(enumName(cache.source)),
                        toPython(cache.reason));
}

}  // namespace

nb::object toPython(std::string_view text) {
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
}

nb::object toPython(const std::optional<Error>& error) {
  if (!error) return nb::none();
  constexpr std::array kClasses = {"InvalidInputError", "NotFoundError", "UnsupportedError",
                                   "CapacityError",     "IoError",       "InternalError"};
  const char* name = kClasses.at(static_cast<size_t>(error->kind()));
  return nb::module_::import_("reprise._errors").attr(name)(toPython(std::string_view(error->what())));
}

nb::dict toPython(const StreamChunk& chunk) {
  nb::dict fields;
  fields["text"] = toPython(chunk.text);
  fields["token_ids"] = listOf(chunk.tokenIds, std::identity());
  fields["finish_reason"] = reasonOf(chunk.finishReason);
  fields["reasoning"] = toPython(chunk.reasoning);
  fields["logprobs"] = logprobsOf(chunk.logprobs);
  fields["tool_calls"] = listOf(chunk.toolCalls, [](const ToolCallDelta& delta) {
    return nb::make_tuple(delta.index, callOf(delta.part), delta.complete);
  });
  return fields;
}

nb::dict toPython(const GenerationResult& result) {
  const auto& [queue, prefill, generation, prompt] = result.timing;
  const auto& [steps, drafted, accepted] = result.speculation;
  nb::dict fields;
  fields["text"] = toPython(result.outputText);
  fields["token_ids"] = listOf(result.outputIds, std::identity());
  fields["finish_reason"] = reasonOf(result.finishReason);
  fields["reasoning"] = toPython(result.reasoningText);
  fields["logprobs"] = logprobsOf(result.logprobs);
  fields["tool_calls"] = listOf(result.toolCalls, callOf);
  fields["usage"] = nb::make_tuple(result.inputTokenCount, result.outputIds.size(), result.cache.reusedTokens);
  fields["cache"] = cacheOf(result.cache);
  fields["timing"] = nb::make_tuple(prompt, queue, prefill, generation);
  fields["speculation"] = nb::make_tuple(steps, drafted, accepted);
  fields["formatted_prompt"] = toPython(result.formattedRequest.formattedCompleteRequest);
  fields["formatted_system_prompt"] = toPython(result.formattedRequest.formattedSystemPrompt);
  fields["error"] = toPython(result.error);
  return fields;
}

}  // namespace reprise::python
