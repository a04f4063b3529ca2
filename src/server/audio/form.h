#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/exchange.h"

namespace reprise::server {

// A body of type multipart/form-data. Its values are views of the request.
class Form {
 public:
  static constexpr size_t kMaxParts = 64;
  static constexpr size_t kMaxTextBytes = 16 << 10;

  explicit Form(const HttpRequest& request);

  std::optional<std::string_view> file(std::string_view name) const;

  // Valid UTF-8. An empty field counts as absent.
  std::optional<std::string> text(std::string_view name) const;

  // Every value, also under the name with "[]" added.
  std::vector<std::string_view> all(std::string_view name) const;

 private:
  void addPart(std::string_view part);

  std::multimap<std::string, std::string_view, std::less<>> values_;
};

}  // namespace reprise::server
