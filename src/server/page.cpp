#include "server/page.h"

#include <string>
#include <string_view>

namespace reprise::server {
namespace {

struct PageFile {
  std::string_view path;
  const char* text;
};

constexpr PageFile kFiles[] = {
#include "page_files.inc"
};

// Nothing inline runs, nothing comes from elsewhere, and with trusted types no string can become markup.
constexpr const char* kPolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types "
    "'none'";

const char* typeOf(std::string_view path) {
  if (path.ends_with(".js")) return "text/javascript; charset=utf-8";
  if (path.ends_with(".css")) return "text/css; charset=utf-8";
  return path.ends_with(".svg") ? "image/svg+xml" : "text/html; charset=utf-8";
}

}  // namespace

std::vector<Endpoint> pageEndpoints() {
  std::vector<Endpoint> endpoints;
  for (const PageFile& file : kFiles) {
    const auto serve = [&file](const HttpRequest&, const Wake&) {
      return HttpResponse{.body = file.text,
                          .contentType = typeOf(file.path),
                          .headers = {{"Content-Security-Policy", kPolicy}, {"Cache-Control", "no-cache"}}};
    };
    // The page is where a user types the key.
    endpoints.push_back(
        {.method = "GET", .path = file.path == "/index.html" ? "/" : file.path, .handle = serve, .needsKey = false});
  }
  return endpoints;
}

}  // namespace reprise::server
