#pragma once

#include <fmt/format.h>
#include <nanobind/nanobind.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/enum_names.h"
#include "base/error.h"

// Python's values into the fields of the public structs. A refusal names the keyword.
namespace reprise::python {

namespace nb = nanobind;

// Throws TypeError.
[[noreturn]] void refuse(nb::handle value, std::string_view name, std::string_view wanted);

void read(nb::handle value, std::string_view name, bool& field);
void read(nb::handle value, std::string_view name, float& field);
void read(nb::handle value, std::string_view name, std::string& field);  // str, bytes or a path

template <class T>
requires std::is_integral_v<T>
void read(nb::handle value, std::string_view name, T& field) {
  if (PyIndex_Check(value.ptr()) == 0 || nb::isinstance<nb::bool_>(value)) refuse(value, name, "a whole number");
  if (!nb::try_cast(value, field)) {
    throw Error(ErrorKind::kInvalidInput, std::string(name) + " is " + nb::repr(value).c_str() + ": out of range.");
  }
}

template <class Enum>
requires std::is_enum_v<Enum>
void read(nb::handle value, std::string_view name, Enum& field) {
  std::string given;
  read(value, name, given);
  const std::optional<Enum> chosen = enumNamed<Enum>(given);
  if (!chosen) {
    fail(ErrorKind::kInvalidInput, "{} is \"{}\", but must be one of {}.", name, given,
         fmt::join(kEnumNames<Enum>, ", "));
  }
  field = *chosen;
}

template <class T>
void read(nb::handle value, std::string_view name, std::optional<T>& field) {
  read(value, name, field.emplace());
}

template <class T>
void read(nb::handle value, std::string_view name, std::vector<T>& field) {
  if (PySequence_Check(value.ptr()) == 0 || nb::isinstance<nb::str>(value)) refuse(value, name, "a list");
  for (const nb::handle item : value) read(item, "an item of " + std::string(name), field.emplace_back());
}

template <class Key, class T>
void read(nb::handle value, std::string_view name, std::unordered_map<Key, T>& field) {
  if (!nb::hasattr(value, "keys")) refuse(value, name, "a dict");
  for (const nb::handle given : value) {
    Key key{};
    read(given, "a key of " + std::string(name), key);
    read(value[given], "a value of " + std::string(name), field[key]);
  }
}

// The entries of a dict, of which None counts as absent.
class Keywords {
 public:
  explicit Keywords(nb::handle dict) : dict_(nb::cast<nb::dict>(dict)) {}

  nb::object find(const char* name) const { return dict_.get(name, nb::none()); }

  template <class T>
  void take(const char* name, T& field) {
    if (const nb::object value = find(name); !value.is_none()) read(value, name, field);
  }

  // Bytes, or text such as "800M".
  void takeSize(const char* name, uint64_t& field);

 private:
  nb::dict dict_;
};

}  // namespace reprise::python
