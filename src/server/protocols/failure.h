#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "reprise/error.h"
#include "server/protocols/json_text.h"
#include "server/service.h"

namespace reprise::server {

// An error as a client is told of it.
struct Failure {
  int status = 400;
  std::string message;
  std::string code;   // OpenAI's, where clients act on one
  std::string param;  // the field at fault, with a code
};

class UnknownModel : public Error {
 public:
  UnknownModel(const Service& service, std::string_view name);
};

// Of the exception that is being handled.
Failure currentFailure(Dialect dialect);

// The body of a response, or the data of a stream's last event.
JsonText errorBody(Dialect dialect, const Failure& failure);
HttpResponse failureResponse(Dialect dialect, const Failure& failure);

// What `work` gives, or the response for what it throws.
Outcome orFailure(Dialect dialect, const std::function<Outcome()>& work);

}  // namespace reprise::server
