#include "server/service.h"

#include <array>

#include "base/error.h"
#include "server/protocols/failure.h"
#include "server/protocols/routes.h"

namespace reprise::server {

Generator& Service::generator() const {
  if (writer != nullptr) return *writer;
  fail(ErrorKind::kNotFound, "this server has no language model. Use /v1/audio/{}, or serve another model.",
       listener != nullptr ? "transcriptions" : "speech");
}

std::span<const Route> apiRoutes() {
  static constexpr std::array kRoutes = {
      Route{"POST", "/v1/chat/completions", Dialect::kOpenAi, true, createChatCompletion},
      Route{"POST", "/v1/completions", Dialect::kOpenAi, true, createCompletion},
      Route{"POST", "/v1/responses", Dialect::kOpenAi, true, createResponse},
      Route{"POST", "/v1/messages", Dialect::kAnthropic, true, createMessage},
      Route{"POST", "/v1/messages/count_tokens", Dialect::kAnthropic, false, countMessageTokens},
      Route{"POST", "/v1/audio/transcriptions", Dialect::kOpenAi, true, createTranscription},
      Route{"POST", "/v1/audio/translations", Dialect::kOpenAi, true, createTranslation},
      Route{"POST", "/v1/audio/speech", Dialect::kOpenAi, true, createSpeech},
      Route{"POST", "/tokenize", Dialect::kOpenAi, false, tokenize},
      Route{"POST", "/detokenize", Dialect::kOpenAi, false, detokenize},
      Route{"GET", "/tokenizer_info", Dialect::kOpenAi, false, describeTokenizer},
      Route{"GET", "/v1/models", Dialect::kOpenAi, false, listModels},
      Route{"GET", "/v1/models/", Dialect::kOpenAi, false, describeModel},
  };
  return kRoutes;
}

Outcome dispatch(const Service& service, const Route& route, const HttpRequest& request, const Wake& wake) {
  return orFailure(route.dialect, [&] { return route.handle(service, request, wake); });
}

HttpResponse errorResponse(Dialect dialect, int status, std::string_view message) {
  return failureResponse(dialect, {status, std::string(message)});
}

}  // namespace reprise::server
