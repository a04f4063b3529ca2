#include "server/service.h"

#include <exception>

#include "engine/current_error.h"
#include "server/protocols/failure.h"

namespace reprise::server {

std::span<const Route> apiRoutes() { return {}; }

Outcome dispatch(const Service& service, const Route& route, const HttpRequest& request, const Wake& wake) {
  Failure failure;
  try {
    return route.handle(service, request, wake);
  } catch (const Error& error) {
    failure = failureOf(route.dialect, error);
  } catch (const std::exception&) {
    failure = failureOf(route.dialect, currentError());
  }
  return HttpResponse{failure.status, errorBody(route.dialect, failure).text()};
}

HttpResponse errorResponse(Dialect dialect, int status, std::string_view message) {
  return {status, errorBody(dialect, {status, std::string(message)}).text()};
}

}  // namespace reprise::server
