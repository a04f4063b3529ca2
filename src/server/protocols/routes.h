#pragma once

#include "server/service.h"

// The handlers that `apiRoutes` lists. They throw for a bad request.
namespace reprise::server {

Outcome createChatCompletion(const Service& service, const HttpRequest& http, const Wake& wake);
Outcome createCompletion(const Service& service, const HttpRequest& http, const Wake& wake);
Outcome createResponse(const Service& service, const HttpRequest& http, const Wake& wake);
Outcome createMessage(const Service& service, const HttpRequest& http, const Wake& wake);
Outcome countMessageTokens(const Service& service, const HttpRequest& http, const Wake& wake);
Outcome createTranscription(const Service& service, const HttpRequest& http, const Wake& wake);
Outcome createTranslation(const Service& service, const HttpRequest& http, const Wake& wake);
Outcome createSpeech(const Service& service, const HttpRequest& http, const Wake& wake);
Outcome tokenize(const Service& service, const HttpRequest& http, const Wake& wake);
Outcome detokenize(const Service& service, const HttpRequest& http, const Wake& wake);
Outcome describeTokenizer(const Service& service, const HttpRequest& http, const Wake& wake);
Outcome listModels(const Service& service, const HttpRequest& http, const Wake& wake);
Outcome describeModel(const Service& service, const HttpRequest& http, const Wake& wake);

}  // namespace reprise::server
