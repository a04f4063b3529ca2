#include "server/audio/form.h"

#include <algorithm>

#include "base/ascii.h"
#include "base/error.h"
#include "base/numbers.h"
#include "base/utf8.h"
#include "server/http/wire.h"

namespace reprise::server {
namespace {

constexpr size_t kNowhere = std::string_view::npos;
constexpr size_t kMaxBoundaryBytes = 200;
constexpr size_t kMaxPartHeadBytes = 4 << 10;

[[noreturn]] void refuse(std::string_view problem) {
  fail(ErrorKind::kInvalidInput, "the request's form {}. Send it as `curl -F file=@speech.wav` would.", problem);
}

// From a header such as `form-data; filename="a; b"; name=file`.
std::string_view parameterOf(std::string_view header, std::string_view wanted) {
  for (size_t at = header.find(';'); at != kNowhere;) {
    const size_t equals = header.find('=', at);
    if (equals == kNowhere) break;
    const bool quoted = header.substr(equals + 1).starts_with('"');
    const size_t start = equals + (quoted ? 2 : 1);
    const size_t end = header.find(quoted ? '"' : ';', start);
    const size_t key = header.rfind(';', equals) + 1;
    if (lowerCase(trimmed(header.substr(key, equals - key))) == wanted)
      return trimmed(header.substr(start, end - start));
    at = header.find(';', end);
  }
  return {};
}

}  // namespace

Form::Form(const HttpRequest& request) {
  const std::string_view type = headerOf(request, "content-type");
  if (!lowerCase(type).starts_with("multipart/form-data")) refuse("is not of the type multipart/form-data");
  const std::string_view boundary = parameterOf(type, "boundary");
  if (boundary.empty() || boundary.size() > kMaxBoundaryBytes) refuse("has no valid boundary in its Content-Type");
  const std::string delimiter = fmt::format("\r\n--{}", boundary);

  // The first delimiter needs no line before it.
  std::string_view rest = request.body;
  const size_t first = rest.find(std::string_view(delimiter).substr(2));
  if (first == kNowhere) refuse("lacks its boundary");
  rest.remove_prefix(first + delimiter.size() - 2);
  while (!rest.starts_with("--")) {
    const size_t end = rest.find(delimiter);
    if (end == kNowhere) refuse("is cut short");
    if (values_.size() == kMaxParts) refuse(fmt::format("has over {} fields", kMaxParts));
    addPart(rest.substr(0, end));
    rest.remove_prefix(end + delimiter.size());
  }
}

void Form::addPart(std::string_view part) {
  const size_t headBytes = part.substr(0, kMaxPartHeadBytes).find("\r\n\r\n");
  if (headBytes == kNowhere)
    refuse(fmt::format("has a field with no headers, or over {}", formatBytes(kMaxPartHeadBytes)));
  const size_t at = lowerCase(part.substr(0, headBytes)).find("\r\ncontent-disposition:");
  if (at == kNowhere) refuse("has a field with no Content-Disposition");
  const std::string_view header = part.substr(at, part.find("\r\n", at + 2) - at);
  values_.emplace(parameterOf(header, "name"), part.substr(headBytes + 4));
}

std::optional<std::string_view> Form::file(std::string_view name) const {
  if (values_.count(name) > 1)
    fail(ErrorKind::kInvalidInput, "the request has several fields called {}. Send one.", name);
  const auto found = values_.find(name);
  return found == values_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<std::string> Form::text(std::string_view name) const {
  const std::string_view value = file(name).value_or("");
  if (value.size() > kMaxTextBytes) {
    fail(ErrorKind::kInvalidInput, "{} is longer than {}. Shorten it.", name, formatBytes(kMaxTextBytes));
  }
  return value.empty() ? std::nullopt : std::optional(sanitizeUtf8(value));
}

std::vector<std::string_view> Form::all(std::string_view name) const {
  const std::string asList = fmt::format("{}[]", name);
  std::vector<std::string_view> found;
  for (const auto& [key, value] : values_) {
    if (key == name || key == asList) found.push_back(value);
  }
  return found;
}

}  // namespace reprise::server
