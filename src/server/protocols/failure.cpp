#include "server/protocols/failure.h"

#include <fmt/core.h>

#include <exception>
#include <new>
#include <string_view>

#include "base/utf8.h"
#include "engine/current_error.h"
#include "engine/job.h"

namespace reprise::server {
namespace {

// Agents compact their history on seeing these words, and some read the numbers out of them.
Failure tooLong(Dialect dialect, const ContextExceeded& error) {
  // The context must hold a token of the answer too.
  const std::string message =
      dialect == Dialect::kAnthropic
          ? fmt::format("prompt is too long: {} tokens > {} maximum", error.promptTokens(), error.context() - 1)
          : fmt::format(
                "This model's maximum context length is {} tokens. However, your messages resulted in {} tokens, "
                "which leaves no room for an answer. Shorten them, or raise the server's --context.",
                error.context(), error.promptTokens());
  return {400, message, "context_length_exceeded", "messages"};
}

std::string_view typeOf(Dialect dialect, int status) {
  const bool anthropic = dialect == Dialect::kAnthropic;
  if (status == 401) return "authentication_error";
  if (status == 403) return "permission_error";
  if (status == 404) return "not_found_error";
  if (status == 413 && anthropic) return "request_too_large";
  if (status == 429) return "rate_limit_error";
  if (status == 503 && anthropic) return "overloaded_error";
  if (status >= 500) return anthropic ? "api_error" : "server_error";
  return "invalid_request_error";
}

}  // namespace

UnknownModel::UnknownModel(const Service& service, std::string_view name)
    : Error(ErrorKind::kNotFound, fmt::format("the model \"{}\" is not served. Ask for \"{}\", or see /v1/models.",
                                              printable(name), service.modelName)) {}

Failure currentFailure(Dialect dialect) {
  try {
    throw;
  } catch (const ContextExceeded& error) {
    return tooLong(dialect, error);
  } catch (const UnknownModel& error) {
    return {404, error.what(), "model_not_found", "model"};
  } catch (const std::bad_alloc&) {
    return {503, currentError().what()};
  } catch (const std::exception&) {
    const Error error = currentError();
    if (error.kind() == ErrorKind::kNotFound) return {404, error.what()};
    return {error.kind() == ErrorKind::kIo || error.kind() == ErrorKind::kInternal ? 500 : 400, error.what()};
  }
}

JsonText errorBody(Dialect dialect, const Failure& failure) {
  JsonText error = object({{"message", failure.message}, {"type", typeOf(dialect, failure.status)}});
  if (dialect == Dialect::kAnthropic) return object({{"type", "error"}, {"error", error}});
  const std::string_view code = failure.status == 401 ? std::string_view("invalid_api_key") : failure.code;
  return object(
      {{"error", std::move(error).with({{"param", nullIfEmpty(failure.param)}, {"code", nullIfEmpty(code)}})}});
}

HttpResponse failureResponse(Dialect dialect, const Failure& failure) {
  return {failure.status, errorBody(dialect, failure).text()};
}

Outcome orFailure(Dialect dialect, const std::function<Outcome()>& work) {
  try {
    return work();
  } catch (const std::exception&) {
    return failureResponse(dialect, currentFailure(dialect));
  }
}

}  // namespace reprise::server
